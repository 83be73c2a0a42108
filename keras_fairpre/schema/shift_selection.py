"""Choose the columns that shift as a whole, in place of single cells being replaced."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from keras_fairpre.schema.columns import Column, NumberColumn
from keras_fairpre.schema.relations import Values, is_significant
from keras_fairpre.settings import MOVE_RULE_SETTINGS, Settings

_MAX_DISCRETE_LEVELS = 32
_PAIRED_COLUMNS = 64
_MIN_DISTINCT_VALUES = 10  # fewer are usually codes
_MAX_VALUE_SHARE = 0.6
# Below these shares of the gap, replacements do the work. They need few columns and many rows.
_MIN_GAP_SHARE, _MIN_GAP_SHARE_IF_HARD = 0.7, 0.3
_MAX_NARROW_COLUMNS, _MAX_SMALL_ROWS = 32, 10_000
_MAX_CORRELATION, _SCALING_ITERATIONS = 0.8, 10
_DEPENDENCE_SHARE = 0.995  # the columns that hold the rest stay as they are
_SIGNIFICANCE = 4  # standard deviations of a χ² statistic
_MAX_ROWS = 20_000
_RIDGE = 0.02  # for each row


def is_shift_allowed(name: str, settings: Settings) -> bool:
    """A shift reads the group and changes most cells, so it serves only parity without budgets."""
    has_rule = any(name in (getattr(settings, rule) or ()) for rule in MOVE_RULE_SETTINGS)
    has_budget = settings.get_change_limit(name) is not None or bool(
        settings.max_row_changes or settings.max_group_change or settings.max_changed_columns
    )
    is_parity = settings.has_goal and settings.get_criterion().equalizes_rates
    # A label converter would learn from shifted rows, and then read raw ones.
    has_other_mode = settings.within or settings.blind or settings.max_label_change
    return is_parity and not (has_rule or has_budget or has_other_mode)


def is_continuous(column: Column, max_level_share: float = _MAX_VALUE_SHARE) -> bool:
    """Whether a column has enough distinct values to shift by small steps."""
    if not isinstance(column, NumberColumn):
        return False
    shares = np.array(column.shares)[column.destination_mask]
    has_values = len(np.unique(column.replacement_values)) >= _MIN_DISTINCT_VALUES
    return has_values and bool(shares.max() <= max_level_share * shares.sum())


class ShiftSelector:
    """Estimates, by a linear model, how much of the gap a shift of some columns would remove.

    Args:
        columns: All features, the most important first.
        values: Each one's canonical values, of shape [rows].
        label_signal, group_signal: Standardised indicators, of shape [rows, columns].
    """

    def __init__(
        self,
        columns: Sequence[Column],
        values: Values,
        label_signal: np.ndarray,
        group_signal: np.ndarray,
    ) -> None:
        rows = slice(None, None, len(label_signal) // _MAX_ROWS + 1)
        self._columns = {column.name: column for column in columns}
        self._levels = {c.name: c.get_levels(values[c.name][rows]) for c in columns}
        self._is_wide = len(columns) > _MAX_NARROW_COLUMNS
        is_hard = self._is_wide or len(label_signal) <= _MAX_SMALL_ROWS
        self._min_gap_share = _MIN_GAP_SHARE_IF_HARD if is_hard else _MIN_GAP_SHARE
        self._labels, self._groups = label_signal[rows], group_signal[rows]
        self._ranks = {name: self._compute_ranks(name) for name in self._columns}

    def can_shift(self, column: Column) -> bool:
        """A discrete column moves by long steps, so it must go with any value of the others."""
        if column.has_time_of_day:
            return False
        if is_continuous(column, 1 if self._is_wide else _MAX_VALUE_SHARE):
            return True
        others = (name for name in islice(self._columns, _PAIRED_COLUMNS) if name != column.name)
        return len(column.shares) <= _MAX_DISCRETE_LEVELS and not any(
            self._has_excluded_pair(column.name, name) for name in others
        )

    def order_levels(self, column: Column) -> np.ndarray:
        """The ordinary levels in the order of a shift: categories by their label and group."""
        ordinary, levels = np.flatnonzero(column.destination_mask), self._levels[column.name]
        if isinstance(column, NumberColumn) or len(ordinary) < 2:
            return ordinary
        size = len(column.shares)
        roots = np.sqrt(np.bincount(levels, minlength=size).clip(1))[ordinary]
        # Label and group count alike, however weak either association is.
        moments = (compute_level_means(levels, s, size) for s in (self._labels, self._groups))
        means = np.hstack([m[ordinary] / np.sqrt(chi.sum() + len(m)) for m, chi in moments])
        direction = np.linalg.svd(means * roots[:, None], full_matrices=False)[0][:, 0]
        return ordinary[np.argsort(direction / roots, stable=True)]

    def select_names(self, candidates: Sequence[str]) -> list[str]:
        """The `candidates` in which the groups differ, or none if they carry little of the gap."""
        from sklearn.linear_model import Ridge  # noqa: PLC0415  (slow to import)

        if not candidates:
            return []
        labels, groups = self._labels, self._groups
        trends = {n: self._ranks[n][self._levels[n]] for n in candidates}
        removable: list[np.ndarray] = []
        remaining: list[np.ndarray] = []
        for name, levels in self._levels.items():
            trend = trends.get(name, 0 * levels)
            label_rest, group_rest = (
                s - np.outer(trend, trend @ s / len(s)) for s in (labels, groups)
            )
            # In a column of codes, the groups differ by a pattern that no shift removes.
            rest, whole = (compute_level_means(levels, s)[1].sum() for s in (group_rest, groups))
            pattern = _select_significant_means(levels, label_rest)
            (removable if name in trends and 2 * rest < whole else remaining).append(pattern)
        matrix = np.column_stack([*trends.values(), *removable, *remaining])
        count = len(trends) + sum(pattern.shape[1] for pattern in removable)
        ridge = Ridge(_RIDGE * len(matrix), solver="lsqr").fit(matrix, labels)
        weights, differences = ridge.coef_.reshape(labels.shape[1], -1), matrix.T @ groups
        # A linear model's gap is a sum over its inputs, of weight times difference between groups.
        gap, remainder = (np.linalg.norm(weights[:, k:] @ differences[k:]) for k in (0, count))
        if remainder >= (1 - self._min_gap_share) * gap:
            return []
        if self._is_wide:  # a linear model would weigh the few that are left
            return sorted(candidates)
        dependence = np.square(differences[: len(trends)]).sum(1)
        order = np.argsort(-dependence, stable=True)
        last = np.searchsorted(np.cumsum(dependence[order]), _DEPENDENCE_SHARE * dependence.sum())
        return sorted(candidates[index] for index in order[: last + 1])

    def _compute_ranks(self, name: str) -> np.ndarray:
        """Each level's standardised rank; 0 for a missing value or a placeholder."""
        column, levels = self._columns[name], self._levels[name]
        order, ranks = self.order_levels(column), np.zeros(len(column.shares))
        counts = np.bincount(levels, minlength=len(ranks))[order]
        ranks[order] = np.cumsum(counts) - counts / 2 - counts.sum() / 2
        return ranks / (ranks[levels].std() + 1e-9)

    def _has_excluded_pair(self, *names: str) -> bool:
        """Whether two levels hardly occur together, though the columns' correlation would pair them."""
        (first, second), ranks = (self._levels[n] for n in names), [self._ranks[n] for n in names]
        shape = len(ranks[0]), len(ranks[1])
        counts = np.bincount(first * shape[1] + second, minlength=np.prod(shape)).reshape(shape)
        correlation = np.clip(
            ranks[0] @ counts @ ranks[1] / len(first), -_MAX_CORRELATION, _MAX_CORRELATION
        )
        exponents = np.outer(*ranks) * correlation / (1 - correlation**2)
        expected = np.exp(exponents.clip(-20, 20))  # a normal copula, then scaled to the margins
        for axis in (0, 1) * _SCALING_ITERATIONS:
            expected *= counts.sum(axis, keepdims=True) / expected.sum(axis, keepdims=True).clip(
                1e-30
            )
        return bool(is_significant(counts, expected).any())


def compute_level_means(
    levels: np.ndarray, signal: np.ndarray, size: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The means of `signal`, [levels, columns], and each column's χ² statistic."""
    counts = np.bincount(levels, minlength=size)
    means = (
        np.column_stack([np.bincount(levels, s, size) for s in signal.T]) / counts.clip(1)[:, None]
    )
    return means, counts @ np.square(means)


def _select_significant_means(levels: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """The standardised mean of `signal` in each row's level, for its columns that depend on that."""
    means, statistics = compute_level_means(levels, signal)
    is_significant = statistics > len(means) + _SIGNIFICANCE * np.sqrt(2 * len(means))
    return means[levels][:, is_significant] / np.sqrt(statistics[is_significant] / len(levels))
