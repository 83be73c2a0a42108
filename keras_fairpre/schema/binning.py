"""Fit a column's levels to its training cells, storing nothing that identifies an individual."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from keras_fairpre.schema import cells, digits
from keras_fairpre.schema.columns import MIN_INDIVIDUALS, CategoryColumn, NumberColumn
from keras_fairpre.schema.individuals import count_individuals, mask_distinct_pairs
from keras_fairpre.schema.public_values import find_public_range, find_public_values

MAX_CATEGORIES = 200
_REPLACEMENT_COUNT = 32  # quantiles that represent each level
_MIN_SPLIT_GAIN = 30  # the chi-squared gain that justifies an extra edge
_MIN_LEAF_ROWS, _MIN_LEAF_SHARE = 25, 0.002  # a smaller leaf fits noise
_MIN_DAY_SPAN = 8  # timestamps that span fewer days move by seconds
_FLOAT32_TOLERANCE = 2e-7  # the relative error of a decimal that was stored as float32


def fit_category_column(
    name: str,
    column: cells.ColumnLike,
    max_categories: int = MAX_CATEGORIES,
    individuals: np.ndarray | None = None,
    holds_numbers: bool = False,
) -> CategoryColumn:
    """Give a level to each of the most frequent categories.

    Args:
        name: The column's name.
        column: Its training cells.
        max_categories: The maximum number of levels after level 0.
        individuals: Each row's individual, of shape [rows]. By default each row is one.
        holds_numbers: Whether categories are matched by numeric value.

    Returns:
        The fitted column. Categories of fewer than `MIN_INDIVIDUALS` individuals are at level 0.
    """
    column = cells.parse_column(column)
    texts, row_count = column.texts.tolist(), len(column.codes)
    individuals = np.arange(row_count) if individuals is None else individuals
    token_of_text, tokens = pd.factorize(pd.Series(column.get_tokens(holds_numbers)), sort=True)
    row_tokens = token_of_text[column.codes]
    sizes = np.bincount(row_tokens, minlength=len(tokens))
    common = np.flatnonzero(count_individuals(row_tokens, individuals) >= MIN_INDIVIDUALS)
    kept = np.sort(common[np.argsort(-sizes[common], stable=True)[:max_categories]])
    level_of_text = pd.Index(kept).get_indexer(token_of_text) + 1
    text_counts = count_individuals(column.codes, individuals, len(texts))
    labels: dict[int, str] = {}
    spellings: dict[str, int] = {}
    for index in sorted(np.flatnonzero(level_of_text), key=lambda index: -text_counts[index]):
        level = int(level_of_text[index])
        spellings[labels.setdefault(level, cells.normalize_spelling(texts[index]))] = level
        if text_counts[index] >= MIN_INDIVIDUALS:
            spellings[texts[index]] = level
    shares = (np.r_[row_count - sizes[kept].sum(), sizes[kept]] / row_count).tolist()
    level_labels, spellings = [labels[k] for k in sorted(labels)], dict(sorted(spellings.items()))
    return CategoryColumn(name, shares, level_labels, spellings, holds_numbers)


def fit_number_column(name: str, values: np.ndarray, bin_count: int) -> NumberColumn:
    """A `NumberBinner`'s column, with lattices, for `values` of one individual each."""
    binner = NumberBinner(name, values, bin_count, np.arange(len(values)))
    return binner.add_lattices(binner.build_column())


class NumberBinner:
    """Analyses a number column once, then builds its levels for any extra edges.

    A frequent value gets a level of its own. Other edges lie where the mean of `signal` changes,
    so that the converter sees the splits that a downstream tree will make, and inside wide ranges.

    Args:
        name: The column's name.
        values: Its canonical values, of shape [rows].
        bin_count: The approximate number of levels.
        individuals: Each row's individual, of shape [rows].
        signal: Standardised columns, such as the label and the group, of shape [rows, columns].
        dates: Whether `values` are days since 1970.
    """

    def __init__(
        self,
        name: str,
        values: np.ndarray,
        bin_count: int,
        individuals: np.ndarray,
        signal: np.ndarray | None = None,
        dates: bool = False,
    ) -> None:
        self._name, self._bin_count, self._dates = name, bin_count, dates
        self._missing_share = float(np.isnan(values).mean())
        is_finite = np.isfinite(values)
        if not is_finite.any():
            values, individuals = np.zeros(1), np.zeros(1, int)
        elif not is_finite.all():
            values, individuals = values[is_finite], individuals[is_finite]
        self._has_time = bool(dates and np.ptp(values) >= _MIN_DAY_SPAN and (values % 1).any())
        self._numbers = numbers = np.floor(values) if self._has_time else values
        self._individuals = individuals
        self._is_float32 = not dates and digits.is_single_precision(numbers)
        self._decimals = decimals = _infer_decimals(numbers)
        public = find_public_values(numbers, individuals, decimals, decimals == 0 and not dates)
        self._range = find_public_range(numbers, individuals, public, decimals)
        # Half a unit, so that float32 and float64 cells fall into the same level.
        starts = public.starts - (0 if self._has_time else 0.5 * 10.0**-decimals)
        point_of_row = (np.searchsorted(starts, numbers, "right") - 1).clip(0)
        counts = np.bincount(point_of_row, minlength=len(starts))
        is_used = counts > 0
        self._points, self._ends = public.points[is_used], public.ends[is_used]
        self._starts, self._counts, self._is_rare = starts[is_used], counts[is_used], public.is_rare
        self._splits: list[int] = []
        if signal is not None and len(self._points) > bin_count:
            sums = [np.bincount(point_of_row, s, len(starts))[is_used] for s in signal[is_finite].T]
            self._splits = _find_tree_splits(np.column_stack(sums), self._counts, bin_count)

    def build_column(self, extra_edges: Sequence[float] = ()) -> NumberColumn:
        """The column without lattices. No level spans one of `extra_edges`."""
        points, counts = self._points, self._counts
        first_points = np.arange(len(points))
        if len(points) > self._bin_count:
            splits = [*self._splits, *np.searchsorted(points, extra_edges)]
            first_points = _choose_level_starts(counts, splits, self._bin_count)
        sizes = np.add.reduceat(counts, first_points)
        replacement_values = np.repeat(points, counts)[_compute_replacement_ranks(sizes)]
        shares = (1 - self._missing_share) * sizes / sizes.sum()
        mean = np.average(points, weights=counts)
        return NumberColumn(
            name=self._name,
            shares=[self._missing_share, *shares.tolist()],
            edges=self._starts[first_points[1:]].tolist(),
            replacement_values=replacement_values.tolist(),
            decimals=self._decimals,
            low=self._range[0],
            high=self._range[1],
            mean=float(mean),
            scale=float(np.sqrt(np.average((points - mean) ** 2, weights=counts))) or 1.0,
            dates=self._dates,
            single_precision=self._is_float32,
            has_time_of_day=self._has_time,
            rare_share=float(np.mean(~np.isin(self._numbers, replacement_values))),
        )

    def add_lattices(self, column: NumberColumn) -> NumberColumn:
        """`column`, from `build_column`, with a lattice for each replacement of a rare value."""
        numbers = self._numbers
        point_of_row = (np.searchsorted(self._starts, numbers, "right") - 1).clip(0)
        lower, upper = self._points[point_of_row], self._ends[point_of_row]
        is_template = self._is_rare & (numbers >= lower) & (numbers < upper)
        ranks = _compute_replacement_ranks(np.bincount(column.get_levels(numbers))[1:])
        quantile_rows = np.argsort(numbers, stable=True)[ranks]
        # A value outside its point's range, such as an extreme, takes the digits of one inside it.
        substitutes = np.full(len(self._points), -1)
        substitutes[point_of_row[is_template]] = np.flatnonzero(is_template)
        templates = np.where(is_template, np.arange(len(numbers)), substitutes[point_of_row])
        has_lattice = self._is_rare[quantile_rows] & (templates[quantile_rows] >= 0)
        if not has_lattice.any():
            return column
        rows = templates[quantile_rows[has_lattice]]
        population = numbers[is_template & mask_distinct_pairs(numbers, self._individuals)]
        values, ranges = numbers[rows], np.c_[lower[rows], upper[rows]]
        if self._is_float32:
            population, values = map(digits.shorten_to_single_precision, (population, values))
        fit_lattices = digits.fit_date_lattices if self._dates else digits.fit_decimal_lattices
        fitted = iter(fit_lattices(population, values, ranges).tolist())
        lattices = [[next(fitted) if flag else None for flag in level] for level in has_lattice]
        return replace(column, lattices=lattices)


def _compute_replacement_ranks(level_sizes: np.ndarray) -> np.ndarray:
    """The ranks of each level's evenly spaced quantiles, of shape [levels, replacements]."""
    quantiles = (np.arange(_REPLACEMENT_COUNT) + 0.5) / _REPLACEMENT_COUNT
    first_ranks = np.cumsum(level_sizes) - level_sizes
    return (first_ranks[:, None] + quantiles * level_sizes[:, None]).astype(int)


def _infer_decimals(numbers: np.ndarray) -> int:
    """The column's decimal places, up to about six significant digits of its median magnitude."""
    values = np.unique(numbers)
    magnitude = np.median(np.abs(values)) or 1.0
    max_decimals = int(np.clip(5 - np.floor(np.log10(magnitude)), 2, 100))
    tolerance = _FLOAT32_TOLERANCE * np.abs(values)
    for decimals in range(max_decimals):
        if (np.abs(np.round(values, decimals) - values) <= tolerance).all():
            return decimals
    return max_decimals


def _find_tree_splits(signal_sums: np.ndarray, counts: np.ndarray, max_leaves: int) -> list[int]:
    """The point indices at which a regression tree of the signal's mean splits."""
    from sklearn.tree import DecisionTreeRegressor  # noqa: PLC0415  (slow to import)

    row_count = int(counts.sum())
    tree = DecisionTreeRegressor(
        max_leaf_nodes=max_leaves,
        min_weight_fraction_leaf=min(0.5, max(_MIN_LEAF_SHARE, _MIN_LEAF_ROWS / row_count)),
        min_impurity_decrease=_MIN_SPLIT_GAIN / row_count / signal_sums.shape[1],
        random_state=0,
    ).fit(np.arange(len(counts))[:, None], signal_sums / counts[:, None], sample_weight=counts)
    return np.ceil(tree.tree_.threshold[tree.tree_.feature >= 0]).astype(int).tolist()


def _choose_level_starts(counts: np.ndarray, splits: list[int], bin_count: int) -> np.ndarray:
    """Each level's first point index: at `splits`, around frequent points, then at quantiles."""
    bin_size = counts.sum() / bin_count
    frequent = np.flatnonzero(counts > bin_size)
    boundaries = np.unique(np.r_[0, splits, frequent, frequent + 1, len(counts)]).astype(int)
    all_starts = [boundaries]
    for start, end in pairwise(boundaries):
        midranks = np.cumsum(counts[start:end]) - counts[start:end] / 2
        total = counts[start:end].sum()
        part_count = max(1, round(total / bin_size))
        quantile_ranks = np.arange(1, part_count) * total / part_count
        all_starts.append(start + np.searchsorted(midranks, quantile_ranks))
    starts = np.unique(np.concatenate(all_starts))
    return starts[starts < len(counts)]
