"""Narrow a converter to the few columns that do most of its work."""

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.tabular.constraints import ScoreVariancePenalty
from keras_fairpre.tabular.keep_or_replace import KeepOrReplace
from keras_fairpre.training.batches import Arrays
from keras_fairpre.training.callbacks import Logs, has_passed


class ColumnSelection(keras.callbacks.Callback):
    """Deselects the least important columns while training can still move their work to others.

    A column matters by what its moves do to the score, and by the gap that it carries alone. The
    second protects a proxy for the group, whose few moves no other column can replace.

    Args:
        converter: The feature converter.
        arrays: Training rows.
        groups: Their groups, of shape [rows].
        start_steps: A selection is made with the first epoch at or after each of these.
        dropped_share: Of the total importance, that one selection may give up.
    """

    def __init__(
        self,
        converter: KeepOrReplace,
        arrays: Arrays,
        groups: np.ndarray,
        start_steps: np.ndarray,
        dropped_share: float,
    ) -> None:
        super().__init__()
        self.converter, self.arrays, self.groups = converter, arrays, groups
        self.start_steps, self.dropped_share = start_steps, dropped_share

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if has_passed(self, self.start_steps):
            levels = self.converter.output_encoding.encode_one_hot(self.arrays["inputs"]).numpy()
            measures = self._measure_effects(levels), self._measure_gaps(levels)
            importances = np.sum([values / (values.sum() + 1e-30) for values in measures], 0)
            self.converter.select_columns(importances, self.dropped_share)

    def _measure_effects(self, levels: np.ndarray) -> np.ndarray:
        """Shape [column groups]: the mean squared change of the score if each one's moves are undone."""
        features = self.model.components.features
        penalty = next(c for c in features.constraints if isinstance(c, ScoreVariancePenalty))
        sample = features.sample({k: tf.constant(v) for k, v in self.arrays.items()}, False)
        squares = penalty.compute_squared_effects(sample) * levels
        return np.mean(self.converter.output_encoding.sum_by_group(squares), 0)

    def _measure_gaps(self, levels: np.ndarray) -> np.ndarray:
        """Shape [column groups]: how far the groups' mean labels differ, as each one predicts them."""
        labels, members = self.arrays["label"], np.eye(self.groups.max() + 1)[self.groups]
        level_means = levels.T @ (labels - labels.mean(0)) / levels.sum(0).clip(1)[:, None]
        membership = self.converter.output_encoding.membership
        totals = np.einsum("gl,lo,lc->cgo", members.T @ levels, level_means, membership)
        return np.abs(totals).sum((1, 2))
