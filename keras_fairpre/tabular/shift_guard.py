"""Undo the part of a row's shift that breaks an order, or pairs values that no real row pairs."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import tensorflow as tf

from keras_fairpre.layers.prebuilt_layer import PrebuiltLayer
from keras_fairpre.schema import MAX_VALUE, Column, EncodedTable, Schema
from keras_fairpre.schema.relations import is_significant
from keras_fairpre.tabular.relation_guard import fill_missing

_EDGE_COUNT, _MIN_BANDS = 32, 4  # of a column; band 0 holds its missing values
_MAX_PAIRS, _MAX_SEARCHED_PAIRS = 256, 2048
_CORRELATION_ROWS = 2000
_ROWS_PER_BAND_PAIR = 22  # if the columns were independent; the absence of fewer is not significant
_FALLBACK_PASSES = (
    6  # each may start new conflicts; after these, a row with one keeps all tied cells
)

type Guard = Callable[[tf.Tensor, list[tf.Tensor]], tf.Tensor]


class ShiftGuard(PrebuiltLayer):
    """Holds, for pairs of columns, the pairs of bands that training rows don't occupy."""

    def __init__(self, schema: Schema) -> None:
        super().__init__("guard")
        self._get_schema = lambda: schema  # hidden from Keras
        self._shifted = np.array([schema.get_column_index(c.name) for c in schema.shifted_columns])
        count = min(_MAX_PAIRS, len(self._shifted) * len(schema.features))
        self.edges = self.add_state("edges", [len(schema.features), _EDGE_COUNT], 0, "float64")
        self.pairs = self.add_state("pairs", [count, 2], 0, "int64")
        self.is_excluded = self.add_state(
            "is_excluded", [count, *[_EDGE_COUNT + 1] * 2], 0, "uint8"
        )

    def fit(self, rows: EncodedTable, slot_edges: Mapping[str, np.ndarray]) -> None:
        """Find the excluded pairs. `slot_edges` divide the shifted numbers more finely than levels."""
        band_count = int(np.clip((len(rows) / _ROWS_PER_BAND_PAIR) ** 0.5, _MIN_BANDS, _EDGE_COUNT))
        edges = np.array([_select_edges(c, slot_edges, band_count) for c in rows.schema.features])
        bands = np.array(
            [np.searchsorted(*p, "right") for p in zip(edges, rows.features.T, strict=True)]
        )
        bands[np.isnan(rows.features.T)] = 0
        correlations = np.abs(np.corrcoef(np.c_[bands[:, :_CORRELATION_ROWS], bands[:, :1] + 1]))
        is_shifted = np.isin(range(len(bands)), self._shifted)
        candidates = np.argwhere(np.triu(is_shifted | is_shifted[:, None], 1))
        candidates = candidates[np.argsort(-correlations[*candidates.T], stable=True)]
        expected = np.array(
            [_count_missing_rows(*bands[p]) for p in candidates[:_MAX_SEARCHED_PAIRS]]
        )
        expected = expected.reshape(-1, *self.is_excluded.shape[1:])
        order = np.argsort(-expected.sum((1, 2)), stable=True)[: self.pairs.shape[0]]
        padding = (0, self.pairs.shape[0] - len(order)), (0, 0), (0, 0)
        self.edges.assign(edges)
        self.pairs.assign(np.pad(candidates[order], padding[:2]))
        self.is_excluded.assign(np.pad(expected[order] > 0, padding).astype("uint8"))

    def freeze(self) -> Guard:
        """A function from canonical values, and candidates for the shifted columns, to the chosen ones.

        A candidate has shape [rows, shifted columns], with NaN where the cell is kept. Both cells of
        a conflict fall back on their next candidate, and after the last one are kept.
        """
        is_used = self.is_excluded.numpy().any((1, 2))
        tables = self.pairs.numpy()[is_used], self.is_excluded.numpy()[is_used].astype(float)
        return partial(self._choose_values, self.edges.numpy(), *tables)

    def _choose_values(
        self,
        edges: np.ndarray,
        pairs: np.ndarray,
        is_excluded: np.ndarray,
        inputs: tf.Tensor,
        candidates: list[tf.Tensor],
    ) -> tf.Tensor:
        schema = self._get_schema()
        orders = schema.relations.select(schema.shifted_levels).orders
        sides = np.array([list(map(schema.get_column_index, o.names)) for o in orders], int)
        if not len(ties := np.vstack([pairs, sides.reshape(-1, 2)])):
            return candidates[0]
        columns, indices = np.unique(ties, return_inverse=True)
        members = (ties[:, :, None] == columns).any(1).astype(float)  # [ties, columns]
        sources = (columns[:, None] == self._shifted).astype(float)  # [columns, shifted columns]
        old, blanks = tf.gather(inputs, columns, axis=1), np.where(sources.any(1), 0, np.nan)
        values = [tf.gather(c, sources.argmax(1), axis=1) + blanks for c in candidates]
        values = [*(fill_missing(v, old) for v in values), old]
        bands = [
            tf.reduce_sum(tf.cast(v[:, :, None] >= edges[columns], "float64"), 2) for v in values
        ]

        def flag_conflicts(bands: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
            """[rows, ties]: 1 for an excluded pair or a broken order."""
            first, second = (tf.gather(bands, k, axis=1) for k in indices[: len(pairs)].T)
            size = is_excluded.shape[1]
            cells = (np.arange(len(pairs), dtype=float) * size + first) * size + second
            flags = [tf.gather(is_excluded.ravel(), tf.cast(cells, "int64"))] if len(pairs) else []
            for order, (lower, upper) in zip(orders, indices[len(pairs) :], strict=True):
                is_broken = order.mask_broken(values[:, lower, None], values[:, upper, None])
                flags.append(tf.cast(is_broken, "float64"))
            return tf.concat(flags, 1)

        is_new = 1 - flag_conflicts(bands[-1], old)  # a row may keep a conflict that it had
        choices = tf.zeros_like(old)
        for steps in [members] * _FALLBACK_PASSES + [
            np.full(members.shape, len(candidates), float)
        ]:
            conflicts = is_new * flag_conflicts(_select(bands, choices), _select(values, choices))
            choices += tf.minimum(conflicts @ steps, steps.max())
        return _select([*candidates, candidates[0] + np.nan], choices @ sources)


def _select(options: list[tf.Tensor], choices: tf.Tensor) -> tf.Tensor:
    """Each element from the option at its index in `choices`, or from the last one."""
    selected = options[-1]
    for index, option in list(enumerate(options))[-2::-1]:
        selected = tf.where(choices < index + 0.5, option, selected)
    return selected


def _select_edges(column: Column, slot_edges: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """The least value of each band after 0, padded to `_EDGE_COUNT`."""
    edges = column.level_starts[:_EDGE_COUNT]
    if (slots := slot_edges.get(column.name)) is not None:
        starts = np.arange(count) * len(slots) // count
        # A frequent value gets a band of its own, so the next value starts one too.
        ends = np.searchsorted(slots, slots[starts], "right")
        is_frequent = (ends - np.searchsorted(slots, slots[starts]) >= len(slots) / count) & (
            ends < len(slots)
        )
        edges = np.unique(slots[np.r_[starts, ends[is_frequent]]])[:_EDGE_COUNT]
    return np.pad(edges.clip(-MAX_VALUE), (0, _EDGE_COUNT - len(edges)), constant_values=MAX_VALUE)


def _count_missing_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[bands, bands]: the rows that independent columns would have where these have none, else 0."""
    size = _EDGE_COUNT + 1
    counts = np.bincount(first * size + second, minlength=size**2).reshape(size, size)
    expected = np.outer(counts.sum(1), counts.sum(0)) / len(first)
    return expected * is_significant(counts, expected)
