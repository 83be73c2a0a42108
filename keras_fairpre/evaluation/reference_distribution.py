"""Tell whether a batch came from a converter, from its features alone."""

from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np
import pandas as pd

from keras_fairpre.errors import require_columns
from keras_fairpre.schema import MIN_INDIVIDUALS, EncodedTable, Schema, count_individuals
from keras_fairpre.schema.records import Record

CONVERTED, RAW, DRIFTED, TOO_FEW_ROWS = (
    "converted",
    "raw",
    "drifted or another converter",
    "too few rows",
)
_MIN_BATCH_ROWS = 100
_Z_THRESHOLD = (
    3.0  # standard errors; with the columns' test, under 1% of converted batches are flagged
)
_Z_POWER = 1.65  # further ones, which a raw batch exceeds 95% of the time
_COLUMN_SIGNIFICANCE = 0.005  # the chance, over all columns together
_MIN_SHIFT = 0.02  # of a column's rows; a smaller one harms no model, however sure it is
# Of the distance from converted to raw. The means come from rows that the converter has fitted.
_OVERFIT_SHARE = 0.05
_MAX_CHANGED_COLUMNS, _MAX_PAIRED_COLUMNS, _MAX_TABLES = 6, 30, 16


class ScoreTable(TypedDict):
    """A score for each pair of levels of two features."""

    columns: list[int]
    scores: list[list[float]]


@dataclass(frozen=True)
class BatchCheck:
    """`result` is "converted", "raw", "drifted or another converter" or "too few rows"."""

    result: str
    reason: str

    def __str__(self) -> str:
        return self.reason


@dataclass(frozen=True)
class ReferenceDistribution(Record):
    """How raw and converted rows are distributed. Lists hold the converted figure first.

    The `tables` give a row a score, from pairs of its levels, that is higher for raw rows.
    """

    rows: int
    shares: list[list[list[float]]]  # of each feature's levels
    tables: list[ScoreTable]
    means: list[float]  # of the score, on rows that the tables were not made from
    spreads: list[float]
    fitted_means: list[float] | None = None  # on the other rows, which a batch may hold too

    @classmethod
    def fit(
        cls, schema: Schema, raw: EncodedTable, converted: EncodedTable, individuals: np.ndarray
    ) -> Self:
        """From the same rows, in random order, before and after conversion."""
        level_matrices = [_get_levels(schema, table.features) for table in (converted, raw)]
        sizes, half = [len(column.shares) for column in schema.features], len(raw) // 2
        tables = _fit_score_tables(
            [levels[:half] for levels in level_matrices], sizes, individuals[:half]
        )
        fitted, scores = np.split(
            np.array([_look_up_scores(tables, levels).sum(1) for levels in level_matrices]),
            [half],
            1,
        )
        shares = [
            [
                (np.bincount(c, minlength=n) / len(raw)).tolist()
                for c, n in zip(levels.T, sizes, strict=True)
            ]
            for levels in level_matrices
        ]
        statistics = scores.mean(1), scores.std(1), fitted.mean(1)
        return cls(len(raw), shares, tables, *(values.tolist() for values in statistics))

    def check(self, schema: Schema, batch: pd.DataFrame) -> BatchCheck:
        """Compare a batch with both. Columns other than the features are not read."""
        batch, count = schema.align_column_names(batch), len(batch)
        require_columns([c.name for c in schema.features], batch.columns, "the check reads it")
        if count < _MIN_BATCH_ROWS:
            return self._report_too_few_rows(count)
        levels = _get_levels(
            schema, np.column_stack([c.encode(batch[c.name]) for c in schema.features])
        )
        mean = _look_up_scores(self.tables, levels).sum(1).mean()
        errors = np.array(self.spreads) * np.sqrt(1 / count + 2 / self.rows) + 1e-9
        allowance = _OVERFIT_SHARE * abs(self.means[1] - self.means[0])
        low, high = np.sort([self.means, self.fitted_means or self.means], 0)
        z_scores = (np.abs(mean - np.clip(mean, low, high)) - allowance).clip(0) / errors
        shifts = [self._find_shifted_column(levels, shares) for shares in self.shares]
        if z_scores[0] <= _Z_THRESHOLD and shifts[0] is None:
            if count < self.required_row_count:
                return self._report_too_few_rows(count)
            caveat = "" if self.tables else " It changes no feature, so raw rows look the same."
            return BatchCheck(
                CONVERTED, f"These {count:,} rows look like this converter's.{caveat}"
            )
        if self.tables and z_scores[1] <= min(z_scores[0], _Z_THRESHOLD + 1) and shifts[1] is None:
            return BatchCheck(
                RAW, f"These {count:,} rows look raw: convert them before a model scores them."
            )
        shift = shifts[0]
        detail = "" if shift is None else f" {schema.features[shift].name!r} differs most."
        return BatchCheck(
            DRIFTED,
            f"These {count:,} rows have drifted, come from another converter, or are only partly "
            f"converted.{detail}",
        )

    @property
    def required_row_count(self) -> float:
        """The size from which a raw batch is flagged 95% of the time; infinite if there is none."""
        if not self.tables:
            return _MIN_BATCH_ROWS
        distance = (1 - _OVERFIT_SHARE) * max(self.means[1] - self.means[0], 0)
        headroom = (
            distance / (_Z_THRESHOLD * self.spreads[0] + _Z_POWER * self.spreads[1] + 1e-9)
        ) ** 2
        headroom -= 2 / self.rows
        return max(_MIN_BATCH_ROWS, float(np.ceil(1 / headroom))) if headroom > 0 else np.inf

    def _report_too_few_rows(self, count: int) -> BatchCheck:
        cure = f"check at least {self.required_row_count:,.0f} at once"
        if self.required_row_count == np.inf:
            cure = "its output is distributed too much like its input, for the rows that it was fitted on"
        return BatchCheck(
            TOO_FEW_ROWS, f"{count:,} rows are too few to tell converted from raw; {cure}."
        )

    def _find_shifted_column(self, levels: np.ndarray, shares: list[list[float]]) -> int | None:
        """The column that has shifted most, if one has beyond chance: a two-sample χ² test."""
        from scipy.special import chdtrc  # noqa: PLC0415  (conversion starts faster)

        candidates, sizes = {}, np.array([[len(levels)], [self.rows]])
        for index, known in enumerate(shares):
            observed = np.bincount(levels[:, index], minlength=len(known))
            counts = np.array([observed, self.rows * np.array(known)])
            common = counts.sum(0) * sizes.min() / sizes.sum() >= 10
            counts = np.c_[counts[:, common], counts[:, ~common].sum(1)]
            expected = counts.sum(0) * sizes / sizes.sum()
            excess = ((counts - expected) ** 2 / expected.clip(5)).sum()
            distance = np.abs(np.subtract(*counts / sizes)).sum() / 2
            if distance > _MIN_SHIFT and chdtrc(common.sum(), excess) < _COLUMN_SIGNIFICANCE / len(
                shares
            ):
                candidates[index] = distance
        return max(candidates, key=candidates.__getitem__, default=None)


def _get_levels(schema: Schema, matrix: np.ndarray) -> np.ndarray:
    return np.column_stack(
        [c.get_levels(v) for c, v in zip(schema.features, matrix.T, strict=False)]
    )


def _fit_score_tables(
    level_matrices: list[np.ndarray], sizes: list[int], individuals: np.ndarray
) -> list[ScoreTable]:
    """Log ratios for the pairs of columns that conversion changes most, weighted as in LDA."""
    changed = (level_matrices[0] != level_matrices[1]).mean(0)
    order, candidates = np.argsort(-changed, kind="stable").tolist(), []
    for rank, a in enumerate(order[: min(_MAX_CHANGED_COLUMNS, np.count_nonzero(changed))]):
        for b in order[rank:_MAX_PAIRED_COLUMNS]:
            new, old = (
                np.bincount(m[:, a] * sizes[b] + m[:, b], None, sizes[a] * sizes[b])
                for m in level_matrices
            )
            ratio = np.log((old + 10) / (new + 10))
            candidates.append(((old - new) @ ratio, [a, b], ratio))
    tables: list[ScoreTable] = []
    for _, (a, b), ratio in sorted(candidates, key=lambda item: -item[0])[:_MAX_TABLES]:
        # A pair that few individuals hold is left out: it may point at one.
        counts = [
            count_individuals(m[:, a] * sizes[b] + m[:, b], individuals, len(ratio))
            for m in level_matrices
        ]
        scores = np.where(np.maximum(*counts) >= MIN_INDIVIDUALS, ratio, 0).reshape(
            sizes[a], sizes[b]
        )
        tables.append({"columns": [a, b], "scores": scores.tolist()})
    if not tables:
        return []
    new, old = (_look_up_scores(tables, levels) for levels in level_matrices)
    spread = np.atleast_2d(np.cov(new.T) + np.cov(old.T))
    ridge = (0.05 * spread.diagonal().mean() + 1e-9) * np.eye(len(tables))
    weights = np.linalg.solve(spread + ridge, old.mean(0) - new.mean(0))
    return [
        table | {"scores": np.round(weight * np.array(table["scores"]), 4).tolist()}
        for table, weight in zip(tables, weights, strict=True)
    ]


def _look_up_scores(tables: list[ScoreTable], levels: np.ndarray) -> np.ndarray:
    scores = [np.asarray(table["scores"])[tuple(levels[:, table["columns"]].T)] for table in tables]
    return np.reshape(scores, (len(tables), len(levels))).T
