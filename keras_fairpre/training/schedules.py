"""An optimizer whose learning rate follows a schedule, and which callbacks can still change."""

from collections.abc import Callable

import keras
import tensorflow as tf


class ScheduledAdam(keras.optimizers.Adam):
    """Setting `learning_rate`, as `ReduceLROnPlateau` does, scales the rest of the schedule."""

    # A closure, so that the optimizer's own variables stay those of Adam.
    get_scale: Callable[[], keras.Variable]

    @property
    def learning_rate(self) -> tf.Tensor:
        return self._get_current_learning_rate()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.get_scale().assign(rate / super()._get_current_learning_rate())

    def _get_current_learning_rate(self) -> tf.Tensor:
        return super()._get_current_learning_rate() * self.get_scale()
