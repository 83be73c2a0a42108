"""The second kind of move: each group's values shift onto the distribution of all rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import tensorflow as tf

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.layers.prebuilt_layer import PrebuiltLayer
from keras_fairpre.schema import MAX_VALUE, EncodedTable, Schema, get_level_bands
from keras_fairpre.tabular.quantile_table import QuantileTable
from keras_fairpre.tabular.shift_guard import Guard, ShiftGuard
from keras_fairpre.tabular.shift_map import ShiftMap

_CHUNK_CELLS = 2**18


class QuantileShift(PrebuiltLayer):
    """Applies a `ShiftMap` to `schema.shifted_columns`.

    Args:
        schema: The columns and the groups.
        group_encoding: An encoding of the sensitive columns.
        slot_count: The resolution of a column's distribution.
        max_rank: The number of directions in which the groups' covariances are aligned.
    """

    def __init__(
        self, schema: Schema, group_encoding: LevelEncoding, slot_count: int, max_rank: int
    ) -> None:
        super().__init__("shift")
        self._get_schema, self._encoding = lambda: schema, group_encoding  # hidden from Keras
        columns, groups = schema.shifted_columns, schema.groups
        self.table, self.guard = QuantileTable(schema, slot_count), ShiftGuard(schema)
        bands = [get_level_bands(column) for column in groups.columns]
        self._group_levels = np.column_stack(
            [
                group_encoding.concat_levels([b == k for b, k in zip(bands, row, strict=True)])
                for row in groups.combinations
            ]
        )
        group_count, self.width = len(groups.combinations), len(columns)
        self.rank = rank = min(max_rank, self.width)
        shapes = [(group_count, self.width)] * 2 + [(self.width, rank), (group_count, rank, rank)]
        shapes += [(self.width,)] * 3
        self.parameters = [
            self.add_state(name, shape)
            for name, shape in zip(ShiftMap._fields, shapes, strict=True)
        ]

    def assign_map(self, shift_map: ShiftMap) -> None:
        """Store `shift_map` in the variables."""
        for variable, value in zip(self.parameters, shift_map, strict=True):
            variable.assign(value.astype("float32"))

    def freeze(self) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        """A function from canonical values and uniform numbers, [rows, 2 * columns], to new values.

        These have shape [rows, columns], with NaN where a cell is kept.
        """
        shift_map = ShiftMap(*(variable.numpy().astype("float64") for variable in self.parameters))
        return partial(self._infer_values, shift_map, self.guard.freeze())

    def compute_scores(self, rows: EncodedTable) -> np.ndarray:
        """[rows, columns]: the normal scores, with NaN for a cell that can't shift."""

        def compute(inputs: tf.Tensor, uniforms: tf.Tensor) -> tf.Tensor:
            _, _, scores, is_ordinary = self._read_scores(inputs, uniforms[:, : self.width])
            return tf.where(is_ordinary, scores, np.nan)

        return self._run_chunks(compute, rows)

    def convert_rows(self, rows: EncodedTable) -> EncodedTable:
        """Shift `rows` as inference does, but with draws of their own."""
        names = [column.name for column in self._get_schema().shifted_columns]
        values = self._run_chunks(self.freeze(), rows)
        return rows.fill_values(dict(zip(names, values.T, strict=True)))

    def _run_chunks(
        self, function: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], rows: EncodedTable
    ) -> np.ndarray:
        """Rows that inference can't tell apart share their draws, as they do there."""
        first_rows, indices = find_distinct_rows(rows)
        inputs, rng = rows.to_matrix()[first_rows], np.random.default_rng(0)
        size = _CHUNK_CELLS // self.width
        chunks = [
            function(tf.constant(chunk), tf.constant(rng.random((len(chunk), 2 * self.width))))
            for chunk in np.split(inputs, range(size, len(inputs), size))
        ]
        return np.vstack(chunks)[indices]

    def _read_scores(self, inputs: tf.Tensor, uniforms: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The values, their slots, their normal scores, and whether each is an ordinary number."""
        values = self._encoding.gather_finite(inputs, self._get_schema().shifted_columns)
        slots = self.table.find_slots(ordinals := self.table.make_ordinal(values))
        return (
            values,
            slots,
            self.table.compute_scores(slots, uniforms),
            tf.abs(ordinals) < MAX_VALUE,
        )

    def _infer_values(
        self, shift: ShiftMap, guard: Guard, inputs: tf.Tensor, uniforms: tf.Tensor
    ) -> tf.Tensor:
        rank_draws, value_draws = tf.split(uniforms, 2, 1)
        old, slots, scores, is_ordinary = self._read_scores(inputs, rank_draws)
        matches = self._encoding.encode_one_hot(inputs, "float64") @ self._group_levels
        groups = tf.cast(matches > len(self._encoding.groups) - 0.5, "float64")
        scores += scores * (groups @ shift.slopes) + groups @ shift.offsets
        scores *= tf.cast(is_ordinary, "float64")
        mixing = tf.reshape(
            groups @ shift.mixing.reshape(-1, self.rank**2), [-1, self.rank, self.rank]
        )
        scores += tf.reduce_sum((scores @ shift.basis)[:, :, None] * mixing, 1) @ shift.basis.T
        noisy = scores + shift.noise * self.table.draw_normal(value_draws)
        noisy *= 1 / np.sqrt(1 + shift.noise**2)
        value_draws = value_draws * 256 - tf.floor(value_draws * 256)  # the bits left over

        def draw_values(scores: tf.Tensor) -> tf.Tensor:
            if (has_grid := shift.grid_step > 0).any():
                steps = np.where(has_grid, shift.grid_step, 1)
                scores += (tf.floor(scores / steps + 0.5) * steps - scores) * has_grid.astype(float)
            new = self.table.draw_values(scores, slots, value_draws)
            is_changed = is_ordinary & (shift.is_shifted > 0) & (tf.abs(new - old) > 0)
            return tf.where(is_changed, new, tf.constant(np.nan, "float64"))

        return guard(inputs, [draw_values(noisy), draw_values(scores)])


def find_distinct_rows(rows: EncodedTable) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct input of the converter, and each row's index among those."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(rows.to_converter_input()), index=False)
    indices = pd.factorize(hashes)[0]
    return np.unique(indices, return_index=True)[1], indices
