"""From canonical values to network inputs, and from probabilities back to levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_fairpre.schema import MAX_VALUE, MISSING_VALUE, Column, ColumnGroup, Link, NumberColumn
from keras_fairpre.schema.records import Record


@dataclass(frozen=True, kw_only=True)
class EncodingConstants(Record):
    """Constants that inference uses. A model stores them, so the defaults are free to change."""

    level_alignment: int = 16  # XLA vectorises a multiple of this width far better
    max_standard_score: float = 6.0  # networks see a number clipped here


class LevelEncoding:
    """The levels of several columns, side by side.

    Methods take `inputs`, a float64 matrix of canonical values of shape [rows, len(layout) + 1].

    Args:
        groups: The columns to encode, followed by any links.
        layout: The columns of `inputs`, whose last column is the row's key.
        constants: The padding and the clipping.
        binned: Whether numbers have levels too, or only their standardised value.
    """

    def __init__(
        self,
        groups: Sequence[ColumnGroup],
        layout: Sequence[Column],
        constants: EncodingConstants,
        binned: bool = True,
    ) -> None:
        self.groups, self._layout, self._constants = list(groups), layout, constants
        self._indices = {column.name: index for index, column in enumerate(layout)}
        self.numbers = [group for group in groups if isinstance(group, NumberColumn)]
        self.discrete = groups = [g for g in groups if binned or not isinstance(g, NumberColumn)]
        self.sizes = [len(group.shares) for group in groups]
        self.padding = -sum(self.sizes) % constants.level_alignment  # unused levels come first
        self.sizes[:1] = [size + self.padding for size in self.sizes[:1]]
        self.level_count = sum(self.sizes)
        self.group_indices = np.repeat(np.arange(len(groups)), self.sizes)  # [levels]
        self.membership = np.eye(len(groups))[self.group_indices]  # [levels, groups]
        self.shares = self.concat_levels([group.shares for group in groups])
        self.destination_mask = self.concat_levels([group.destination_mask for group in groups])
        starts = [group.level_starts.clip(-MAX_VALUE) for group in groups]
        self._lows = self.concat_levels([np.r_[MISSING_VALUE, start] for start in starts])
        self._highs = self.concat_levels([np.r_[start, -MISSING_VALUE] for start in starts])
        self.means = np.array([column.mean for column in self.numbers])
        self.scales = np.array([column.scale for column in self.numbers])
        self.width = self.level_count + len(self.numbers)  # of `encode`

    def create_sibling(self, groups: Sequence[ColumnGroup]) -> LevelEncoding:
        """An encoding of other columns of the same `inputs`."""
        return LevelEncoding(groups, self._layout, self._constants)

    def concat_levels(self, arrays: Sequence[ArrayLike]) -> np.ndarray:
        """One array of shape [levels], from one for each discrete group."""
        return np.concatenate([np.zeros(self.padding), *arrays])

    def gather_columns(self, inputs: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """The values of `columns` as they are, of shape [rows, columns]."""
        return self.gather_named(inputs, [column.name for column in columns])

    def gather_named(self, inputs: tf.Tensor, names: Sequence[str]) -> tf.Tensor:
        """`gather_columns`, by name."""
        return tf.gather(inputs, np.array([self._indices[n] for n in names], "int32"), axis=1)

    def gather_finite(self, inputs: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """`gather_columns`, with infinities clipped and `MISSING_VALUE` for NaN."""
        values = self.gather_columns(inputs, columns)
        clipped = tf.maximum(tf.minimum(values, MAX_VALUE), -MAX_VALUE)
        return tf.where(tf.math.is_nan(values), tf.constant(MISSING_VALUE, "float64"), clipped)

    def gather_comparable(self, inputs: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """`gather_finite`, with dates at the start of their day."""
        values = self.gather_finite(inputs, columns)
        has_time = np.array([column.has_time_of_day for column in columns])
        return tf.where(has_time, tf.floor(values), values) if has_time.any() else values

    def encode_one_hot(self, inputs: tf.Tensor, dtype: str = "float32") -> tf.Tensor:
        """Each group's level, of shape [rows, levels]."""
        columns = [group for group in self.discrete if not isinstance(group, Link)]
        parts = [self.gather_comparable(inputs, columns)] if columns else []
        parts += [self._encode_link(inputs, g) for g in self.discrete if isinstance(g, Link)]
        values = tf.concat(parts or [inputs[:, :0]], 1)
        values @= self.membership.T  # exact, since the values are finite, and faster than a gather
        return tf.cast((values >= self._lows) & (values < self._highs), dtype)

    def _encode_link(self, inputs: tf.Tensor, link: Link) -> tf.Tensor:
        """The level of each row's combination, of shape [rows, 1]."""
        pairs = [(i, value) for i, known in enumerate(link.matrix.T) for value in np.unique(known)]
        indices, known = map(np.array, zip(*pairs, strict=True))
        tolerances = np.array([column.tolerance for column in link.columns])[indices]
        values = tf.gather(self.gather_comparable(inputs, link.columns), indices, axis=1)
        is_near = tf.cast(tf.abs(values - known) < tolerances, "float64")
        match_counts = is_near @ (link.matrix.T[indices] == known[:, None]).astype(float)
        return (
            tf.cast(match_counts > len(link.columns) - 0.5, "float64") @ link.level_starts[:, None]
        )

    def standardize(self, inputs: tf.Tensor, dtype: str = "float32") -> tf.Tensor:
        """The numbers in standard deviations, of shape [rows, numbers]. A missing one is 0."""
        limit = self._constants.max_standard_score
        values = (self.gather_columns(inputs, self.numbers) - self.means) / self.scales
        values = tf.where(tf.math.is_nan(values), tf.constant(0, "float64"), values)
        return tf.cast(tf.maximum(tf.minimum(values, limit), -limit), dtype)

    def encode(self, inputs: tf.Tensor, dtype: str = "float32") -> tf.Tensor:
        """[rows, width]: centred levels, which let a network split as a tree does; then numbers."""
        parts = []
        if self.discrete:
            parts.append(self.encode_one_hot(inputs, dtype) - self.shares.astype(dtype))
        if self.numbers:
            parts.append(self.standardize(inputs, dtype))
        return tf.concat(parts or [tf.zeros([tf.shape(inputs)[0], 0], dtype)], 1)

    def sum_by_group(self, values: tf.Tensor) -> tf.Tensor:
        """The sums of `values`, [rows, levels], of shape [rows, groups]."""
        return values @ tf.constant(self.membership, values.dtype)

    def sum_within_groups(self, values: tf.Tensor) -> tf.Tensor:
        """For each level of `values`, [rows, levels], the sum over its group's levels."""
        return self.sum_by_group(values) @ tf.transpose(tf.constant(self.membership, values.dtype))

    def get_level_indices(self, inputs: tf.Tensor) -> tf.Tensor:
        """Each group's index among all levels, of shape [rows, groups]."""
        indices = self.membership * np.arange(self.level_count)[:, None]
        return tf.cast(self.encode_one_hot(inputs) @ indices.astype("float32"), "int64")

    def gather_levels(self, values: tf.Tensor, level_indices: tf.Tensor) -> tf.Tensor:
        """Each row's `values`, [rows, levels], at its `level_indices`, [rows, groups]."""
        rows = tf.range(tf.shape(level_indices, "int64")[0])[:, None]
        return tf.gather(tf.reshape(values, [-1]), rows * self.level_count + level_indices)

    def draw_levels(
        self, probabilities: tf.Tensor, uniforms: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Draw by the inverse distribution function, from one uniform number for each group.

        This is the distribution of a Gumbel-max draw.

        Returns:
            Level indices, [rows, groups]; and each row's least distance to another level, [rows].
        """
        dtype = tf.as_dtype(probabilities.dtype).name
        membership = self.membership.astype(dtype)
        cumulative = probabilities @ np.triu(membership @ membership.T)
        excess = cumulative - tf.cast(uniforms, dtype) @ membership.T
        offsets = np.cumsum(self.sizes, dtype="int64") - self.sizes
        levels = tf.cast(tf.cast(excess < 0, dtype) @ membership, "int64") + offsets
        # Rounding may leave a group's total below its number.
        return tf.minimum(levels, offsets + self.sizes - 1), tf.reduce_min(tf.abs(excess), 1)
