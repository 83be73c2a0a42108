"""Moves that keep a column's order: a shift of its normal score, whichever level a cell has."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from scipy.special import ndtri

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.schema import ColumnGroup, ColumnRule

_MAX_SHIFT = 1.0  # standard deviations; about 38% of the distribution at its middle


class LevelShifts:
    """Gives the level slots of a monotone column another meaning: the middle one keeps the cell.

    Each slot further up or down shifts its normal score further, which unlike a shift of its rank
    keeps the shape of the tails. The draw never reads the cell, so the result is monotone in it.
    Other columns' slots are levels.

    Args:
        encoding: The column groups that the converter writes.
        rules: The rule of each monotone column, by name.

    Attributes:
        is_shift: Shape [levels]: 1 for the slots of monotone columns.
        prior: Shape [levels]: each slot's weight as a destination.
    """

    def __init__(self, encoding: LevelEncoding, rules: Mapping[str, ColumnRule]) -> None:
        self._encoding, self._destinations = encoding, {}
        self.prior = encoding.shares * encoding.destination_mask
        self.is_shift, self._origins, self._shifts = np.zeros((3, encoding.level_count))
        self._is_ordinary = encoding.destination_mask
        # The level that a slot gives is `_levels[_offsets[slot] + current level]`.
        self._levels, self._offsets = np.zeros(0, "int64"), np.zeros(encoding.level_count, "int64")
        for group, end in zip(encoding.groups, np.cumsum(encoding.sizes), strict=True):
            if (rule := rules.get(group.name)) is None:
                continue
            size = len(group.shares)
            slots, shifts = slice(end - size, end), np.arange(size) - size // 2
            is_allowed = np.where(shifts > 0, rule.max_increase, rule.max_decrease) > 0
            self.prior[slots], self.is_shift[slots] = is_allowed / size, 1
            self._origins[slots], self._shifts[slots] = shifts == 0, shifts
            moved = _shift_levels(group, _MAX_SHIFT * shifts / (size // 2))
            self._offsets[slots] = len(self._levels) + size * np.arange(size) - slots.start
            self._levels = np.r_[self._levels, moved.T.ravel() + slots.start]
            self._destinations[slots.start, slots.stop] = np.eye(size, dtype="float32")[moved]

    def __bool__(self) -> bool:
        return bool(self._destinations)

    def mask_keeping_slots(self, current: tf.Tensor) -> tf.Tensor:
        """[rows, levels]: 1 for the slots that keep the one-hot levels `current`."""
        if not self:
            return current
        return current * tf.constant(1 - self.is_shift, current.dtype) + tf.constant(
            self._origins, current.dtype
        )

    def to_level_probabilities(self, probabilities: tf.Tensor, current: tf.Tensor) -> tf.Tensor:
        """The probabilities of slots as those of levels. All shapes are [rows, levels]."""
        for (start, end), destinations in self._destinations.items():
            moved = tf.einsum(
                "rc,rs,csl->rl", current[:, start:end], probabilities[:, start:end], destinations
            )
            probabilities = tf.concat([probabilities[:, :start], moved, probabilities[:, end:]], 1)
        return probabilities

    def resolve_slots(
        self, inputs: tf.Tensor, slots: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """What the drawn `slots` do. All shapes are [rows, groups].

        Returns:
            The levels, whether each is a move, and the shifts; 0 for other columns, or None.
        """
        current = self._encoding.get_level_indices(inputs)
        if not self:
            return slots, tf.not_equal(slots, current), None
        is_shift, shifts = (
            self.is_shift @ self._encoding.membership > 0,
            tf.gather(self._shifts, slots),
        )
        indices = (tf.gather(self._offsets, slots) + current) * is_shift.astype("int64")
        levels = tf.where(is_shift, tf.gather(self._levels, indices), slots)
        is_moved = (tf.abs(shifts) > 0) | (tf.not_equal(slots, current) & ~is_shift)
        return levels, is_moved, shifts * tf.gather(self._is_ordinary, current)


def _shift_levels(column: ColumnGroup, shifts: np.ndarray) -> np.ndarray:
    """[levels, shifts]: the level that holds each one's shifted median. Only ordinary ones move."""
    ordinary = np.flatnonzero(column.destination_mask)
    shares = np.array(column.shares)[ordinary]
    ends = np.cumsum(shares) / shares.sum()
    scores = ndtri(ends - shares / shares.sum() / 2)[:, None] + shifts
    moved = np.tile(np.arange(len(column.shares))[:, None], len(shifts))
    moved[ordinary] = ordinary[np.searchsorted(ndtri(ends[:-1]), scores)]
    return moved
