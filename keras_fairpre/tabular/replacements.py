"""From the levels that a converter drew to the values of cells."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_fairpre.schema import MISSING_VALUE
from keras_fairpre.schema.links import compute_lattice_bounds, get_columns, get_lattices
from keras_fairpre.tabular.move_rules import MoveRules


class ReplacementSampler:
    """Draws a moved cell's value: one of its new level's slots, then a point of that lattice."""

    def __init__(self, rules: MoveRules) -> None:
        self.encoding, self.columns = encoding, columns = rules.encoding, rules.output_columns
        indices = {c.name: i for i, group in enumerate(encoding.groups) for c in get_columns(group)}
        self._group_indices = np.array([indices[column.name] for column in columns])
        slots = [get_lattices(encoding.groups[indices[c.name]], c) for c in columns]
        # Level indices count across all groups, so each column's are offset to its table rows.
        level_ends = np.cumsum(encoding.sizes)[self._group_indices]
        self._row_offsets = np.cumsum([len(levels) for levels in slots]) - level_ends
        self._slot_count = count = max(levels.shape[1] for levels in slots)
        table = np.concatenate([np.tile(s, (1, count // s.shape[1], 1)) for s in slots])
        table[table == MISSING_VALUE] = 0  # no move leads there
        self._table, self._bounds = table.reshape(-1, 4), compute_lattice_bounds(table)
        self._is_monotone = np.array([column.name in rules.monotone_names for column in columns])
        column_rules = [rules.column_rules[column.name] for column in columns]
        self._max_steps = np.transpose(
            [(rule.max_decrease, rule.max_increase) for rule in column_rules]
        )

    def expand_to_columns(self, values: tf.Tensor) -> tf.Tensor:
        """`values` of shape [rows, groups], repeated to [rows, columns]."""
        is_identity = np.array_equal(self._group_indices, np.arange(len(self.encoding.groups)))
        return values if is_identity else tf.gather(values, self._group_indices, axis=1)

    def draw_values(
        self,
        inputs: tf.Tensor,
        levels: tf.Tensor,
        is_moved: tf.Tensor,
        uniforms: tf.Tensor,
        shifts: tf.Tensor | None,
    ) -> tf.Tensor:
        """[rows, columns]: each cell's new value, or NaN where it is kept.

        The other arguments have shape [rows, groups]. A monotone cell moves only as `shifts` points.
        """
        rows = self.expand_to_columns(levels) + self._row_offsets
        positions = self.expand_to_columns(uniforms) * self._slot_count
        slots = rows * self._slot_count + tf.cast(positions, "int64")
        fractions = positions - tf.floor(positions)
        old = self.encoding.gather_comparable(inputs, self.columns)
        new = self._limit_step(old, self._draw_points(slots, fractions), rows, slots, fractions)
        is_changed = tf.abs(new - old) > np.array([column.tolerance for column in self.columns])
        if shifts is not None:
            follows_shift = self.expand_to_columns(shifts) * tf.sign(new - old) > 0
            is_changed = (follows_shift & self._is_monotone) | (is_changed & ~self._is_monotone)
        if any(column.has_time_of_day for column in self.columns):
            new += self.encoding.gather_finite(inputs, self.columns) - old
        is_changed &= self.expand_to_columns(is_moved) > 0.5
        return tf.where(is_changed, new, tf.constant(np.nan, "float64"))

    def _draw_points(
        self, slots: tf.Tensor, fractions: tf.Tensor, limits: Sequence[tf.Tensor] = ()
    ) -> tf.Tensor:
        """A point of each slot's lattice, between any two `limits`."""
        start, stride, count, scale = (tf.gather(values, slots) for values in self._table.T)
        first, last = tf.zeros_like(count), count - 1
        if limits:
            low, high = ((limit * scale - start) / stride for limit in limits)
            first = tf.minimum(tf.maximum(-tf.floor(-low), 0), last)
            last = tf.maximum(tf.minimum(tf.floor(high), last), first)
        points = (start + stride * (first + tf.floor(fractions * (last - first + 1)))) / scale
        return round_to_single_precision(points, [c.single_precision for c in self.columns])

    def _limit_step(
        self,
        old: tf.Tensor,
        new: tf.Tensor,
        rows: tf.Tensor,
        slots: tf.Tensor,
        fractions: tf.Tensor,
    ) -> tf.Tensor:
        """A value beyond its column's `max_step` is drawn again, from the level's nearest slot."""
        if not any(0 < step < np.inf for step in self._max_steps.flat):
            return new
        (down, up), (lows, highs) = self._max_steps, self._bounds
        lowest = rows * self._slot_count + tf.gather(lows.argmin(1), rows)
        highest = rows * self._slot_count + tf.gather(highs.argmax(1), rows)
        slots = tf.where(new - old > up, lowest, tf.where(old - new > down, highest, slots))
        new = self._draw_points(slots, fractions, [old - down, old + up])
        # Rounding may still overshoot, and the level's nearest value is within the step.
        low, high = tf.gather(lows.min(1), rows), tf.gather(highs.max(1), rows)
        return tf.where(new - old > up, low, tf.where(old - new > down, high, new))


def round_to_single_precision(values: tf.Tensor, is_single: Sequence[bool] | bool) -> tf.Tensor:
    """Veltkamp's splitting rounds to 24 bits. An export would drop a pair of casts."""
    if not np.any(is_single):
        return values
    scaled = values * np.where(is_single, 2.0**29 + 1, 1)
    return scaled - (scaled - values)
