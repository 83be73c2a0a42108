"""The base of every stateful component of the training step."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
from numpy.typing import ArrayLike

SETTING_PREFIX = "setting_"  # of a variable that comes from the settings, not from training

type StateHolder = keras.Variable | keras.Model | keras.optimizers.Optimizer


class PrebuiltLayer(keras.layers.Layer):
    """A layer that creates all its state in its constructor.

    Args:
        name: Part of the stored name of each variable, so changing it needs a migration.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.built = True

    def add_state(
        self, name: str, shape: Sequence[int], value: float = 0.0, dtype: str | None = None
    ) -> keras.Variable:
        """Add a stored variable that no optimizer updates. All replicas must assign it alike."""
        initializer, aggregation = keras.initializers.Constant(value), "only_first_replica"
        return self.add_weight(
            tuple(shape), initializer, dtype, trainable=False, aggregation=aggregation, name=name
        )

    def add_setting(self, name: str, value: ArrayLike) -> keras.Variable:
        """Add a variable for a setting, which can then change without recompiling."""
        variable = self.add_state(SETTING_PREFIX + name, np.shape(value))
        variable.assign(np.array(value, "float32"))
        return variable

    def iterate_state(self, prefix: str = "") -> Iterator[tuple[str, StateHolder]]:
        """Yield each variable, network and optimizer in a public attribute, by its stored name."""
        for attribute, value in vars(self).items():
            children = value if isinstance(value, list) else [value]
            for child in [] if attribute.startswith("_") else children:
                if isinstance(child, PrebuiltLayer):
                    yield from child.iterate_state(f"{prefix}{child.name}/")
                elif isinstance(child, keras.Variable | keras.Model | keras.optimizers.Optimizer):
                    yield prefix + child.name, child
