"""Between a column's values and their normal scores, by table lookups alone."""

from itertools import zip_longest

import numpy as np
import tensorflow as tf
from scipy.special import ndtr, ndtri

from keras_fairpre.schema import (
    MAX_VALUE,
    MISSING_VALUE,
    CategoryColumn,
    Column,
    NumberColumn,
    Schema,
    get_lattices,
)
from keras_fairpre.schema.links import compute_lattice_bounds
from keras_fairpre.tabular.replacements import round_to_single_precision

_STEPS_PER_SLOT = 16  # of the tables of the normal distribution
_MAX_SCORE = 4.0


class QuantileTable:
    """Divides each column into slots of equal probability, each with a lattice of public values.

    Tensors have shape [rows, columns]. Lookups give the same digits in every runtime.

    Args:
        schema: Gives the shifted columns, and the order of each one's levels.
        slot_count: A power of two.

    Attributes:
        resolutions: Shape [columns]: the share of a normal score's variance that the value decides.
        number_edges: For each column of numbers, the least value of each slot.
    """

    def __init__(self, schema: Schema, slot_count: int) -> None:
        self._columns, self._slot_count = schema.shifted_columns, slot_count
        columns = [(column, schema.shifted_levels[column.name]) for column in self._columns]
        self._offsets = slot_count * np.arange(len(columns), dtype="int64")
        self._is_category = np.array([isinstance(c, CategoryColumn) for c in self._columns])
        self._level_ranks = np.full(slot_count * len(columns), MISSING_VALUE)
        for (_, levels), offset in zip(columns, self._offsets, strict=True):
            self._level_ranks[offset + np.array(levels)] = np.arange(len(levels))
        lattices, centres = zip(*(_build_slots(*c, slot_count) for c in columns), strict=True)
        edges, run_lengths, resolutions = zip(*map(_find_runs, centres), strict=True)
        self._lattices, self.resolutions = np.concatenate(lattices).T, np.array(resolutions)
        pairs = zip(self._columns, edges, strict=True)
        self.number_edges = {c.name: e for c, e in pairs if isinstance(c, NumberColumn)}
        self._edges, self._run_lengths = np.concatenate(edges), np.concatenate(run_lengths)
        self._step_count = count = slot_count * _STEPS_PER_SLOT
        ranks = (np.arange(count) + 0.5) / count
        self._scores = ndtri(ranks).round(9)
        self._slots = (ndtr(_MAX_SCORE * (2 * ranks - 1)) * slot_count).astype("int64")

    def make_ordinal(self, values: tf.Tensor) -> tf.Tensor:
        """Finite `values`, with ranks for categories, and `MISSING_VALUE` for what can't shift."""
        if self._is_category.any():
            levels = tf.cast(values * self._is_category.astype(float), "int64")
            ranks = tf.gather(self._level_ranks, levels + self._offsets)
            values = tf.where(self._is_category, ranks, values)
        numbers = [c if isinstance(c, NumberColumn) else None for c in self._columns]
        margins = np.array([c.placeholder_margin if c else 0 for c in numbers], float)
        for codes in zip_longest(
            *(c.placeholders if c else [] for c in numbers), fillvalue=MAX_VALUE
        ):
            is_placeholder = tf.abs(values - np.array(codes)) < margins
            values = tf.where(is_placeholder, np.float64(MISSING_VALUE), values)
        return values

    def find_slots(self, values: tf.Tensor) -> tf.Tensor:
        """The last slot of each of the ordinal `values`, counted across columns, by binary search."""
        slots = tf.zeros_like(values, "int64") + self._offsets
        for step in self._slot_count // 2 ** np.arange(1, self._slot_count.bit_length()):
            slots += step * tf.cast(values >= tf.gather(self._edges, slots + step), "int64")
        return slots

    def compute_scores(self, slots: tf.Tensor, uniforms: tf.Tensor) -> tf.Tensor:
        """The normal scores of `slots`. `uniforms` spread a frequent value over all its slots."""
        steps = tf.gather(self._run_lengths, slots) * uniforms * _STEPS_PER_SLOT
        last_steps = (slots - self._offsets + 1) * _STEPS_PER_SLOT - 1
        return tf.gather(self._scores, last_steps - tf.cast(steps, "int64"))

    def draw_normal(self, uniforms: tf.Tensor) -> tf.Tensor:
        """Standard normal numbers."""
        return tf.gather(self._scores, tf.cast(uniforms * self._step_count, "int64"))

    def draw_values(
        self, scores: tf.Tensor, old_slots: tf.Tensor, uniforms: tf.Tensor
    ) -> tf.Tensor:
        """A point of each score's slot, or NaN if that is one of the old value's slots."""
        steps = (scores + _MAX_SCORE) * (self._step_count / 2 / _MAX_SCORE)
        steps = tf.cast(tf.maximum(tf.minimum(steps, self._step_count - 1), 0), "int64")
        slots = tf.gather(self._slots, steps) + self._offsets
        start, stride, count, scale = (tf.gather(part, slots) for part in self._lattices)
        points = (start + stride * tf.floor(uniforms * count)) / scale
        points = round_to_single_precision(points, [c.single_precision for c in self._columns])
        distances = tf.cast(old_slots - slots, "float64")
        is_kept = (distances >= 0) & (distances < tf.gather(self._run_lengths, old_slots))
        return tf.where(is_kept, tf.constant(np.nan, "float64"), points)


def _build_slots(
    column: Column, levels: list[int], slot_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The lattices, [slots, 4], and their ascending ordinal values. A wide lattice is divided."""
    lattices = get_lattices(column, column)[levels]
    ends = np.cumsum(np.repeat(np.array(column.shares)[levels], lattices.shape[1]))
    indices = np.searchsorted(ends, (np.arange(slot_count) + 0.5) / slot_count * ends[-1])
    if isinstance(column, CategoryColumn):
        return lattices[indices, 0], indices
    distinct, sizes = np.unique(lattices.reshape(-1, 4)[indices], axis=0, return_counts=True)
    start, stride, count, scale = np.repeat(distinct, sizes, axis=0).T
    ranks = np.arange(slot_count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    first, end = (np.floor(count * (ranks + k) / np.repeat(sizes, sizes)) for k in (0, 1))
    slots = np.column_stack([start + stride * first, stride, (end - first).clip(1), scale])
    centres = compute_lattice_bounds(slots).mean(0)
    return slots[np.argsort(centres, stable=True)], np.sort(centres)


def _find_runs(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each slot's least value, and how many slots share its centre; and the column's resolution."""
    distinct, lengths = np.unique(centres, return_counts=True)
    edges = np.r_[-np.inf, (distinct[:-1] + distinct[1:]) / 2]
    scores = ndtri((np.arange(len(centres)) + 0.5) / len(centres))
    sums = np.add.reduceat(scores, np.cumsum(lengths) - lengths)
    resolution = float((sums**2 / lengths).sum() / (scores**2).sum())
    return np.repeat(edges, lengths), np.repeat(lengths, lengths).astype(float), resolution
