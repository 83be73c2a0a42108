"""Columns that move together. The converter treats them as one, whose levels are combinations."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from keras_fairpre.schema.binning import MAX_CATEGORIES
from keras_fairpre.schema.columns import (
    MIN_INDIVIDUALS,
    MISSING_VALUE,
    Column,
    NumberColumn,
    make_comparable,
)
from keras_fairpre.schema.individuals import count_individuals
from keras_fairpre.schema.relations import SCREENING_ROWS, is_plausible, is_significant

_MAX_SAMPLE_SIZE = 4000
_MAX_RARE_SHARE = 0.25  # of rows with a rare combination; above it, a link's columns are immutable


@dataclass(frozen=True)
class Link:
    """Linked columns, whose level k + 1 is `combinations[k]`.

    A row with any other combination is at level 0, and is never changed. `blocks` holds the
    names of each one-hot block among the columns.
    """

    columns: list[Column]
    combinations: list[list[float]]
    shares: list[float]
    blocks: list[list[str]] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def name(self) -> str:
        return " + ".join(self.names)

    def describe(self) -> str:
        """Display text, with each one-hot block abbreviated."""
        dummies = {name for block in self.blocks for name in block}
        blocks = [f"the {len(b)} one-hot columns {b[0]} to {b[-1]}" for b in self.blocks]
        return " + ".join([*blocks, *(name for name in self.names if name not in dummies)])

    @property
    def is_mutable(self) -> bool:
        """Whether enough rows have a known combination, and another to move to."""
        return self.shares[0] <= _MAX_RARE_SHARE and bool(self.destination_mask.sum() > 1)

    @property
    def level_starts(self) -> np.ndarray:
        """The code of each level after 0."""
        return np.arange(1.0, len(self.shares))

    @property
    def destination_mask(self) -> np.ndarray:
        """A mask of the levels whose combination holds no missing or rare value."""
        values = np.where(self.matrix == MISSING_VALUE, np.nan, self.matrix)
        pairs = zip(self.columns, values.T, strict=True)
        return np.r_[False, np.all([c.destination_mask[c.get_levels(v)] for c, v in pairs], axis=0)]

    @property
    def matrix(self) -> np.ndarray:
        """The combinations, of shape [levels - 1, len(columns)]."""
        return np.reshape(self.combinations, (-1, len(self.columns)))


ColumnGroup = Column | Link  # the columns that one decision of the converter changes


def get_columns(column_group: ColumnGroup) -> list[Column]:
    """The columns of a link, or the single column."""
    return column_group.columns if isinstance(column_group, Link) else [column_group]


def get_blocks(column_group: ColumnGroup) -> list[list[str]]:
    """The names of each one-hot block of a link."""
    return column_group.blocks if isinstance(column_group, Link) else []


def count_attributes(column_group: ColumnGroup) -> int:
    """The number of columns, if each one-hot block is one."""
    dummy_count = sum(len(block) - 1 for block in get_blocks(column_group))
    return len(get_columns(column_group)) - dummy_count


def get_lattices(column_group: ColumnGroup, column: Column) -> np.ndarray:
    """The lattices from which `column` takes its value when `column_group` moves to each level.

    Returns:
        Shape [levels, replacements, 4]; see `NumberColumn.lattices`. Level 0 has `MISSING_VALUE`.
    """
    if isinstance(column_group, NumberColumn):
        slots = column_group.replacement_lattices
    else:
        values = column_group.level_starts
        if isinstance(column_group, Link):
            values = column_group.matrix[:, column_group.columns.index(column)]
        slots = np.c_[values, np.ones((len(values), 3))][:, None]
    return np.concatenate([np.broadcast_to([MISSING_VALUE, 1, 1, 1], (1, *slots.shape[1:])), slots])


def compute_lattice_bounds(slots: np.ndarray) -> np.ndarray:
    """The minimum and the maximum of each slot, along a new first axis."""
    start, stride, count, scale = np.moveaxis(slots, -1, 0)
    return np.array([start, start + stride * (count - 1)]) / scale


def compute_level_centres(column_group: ColumnGroup) -> np.ndarray | None:
    """Each level's standardised mean of the first number column; None if there is no such column."""
    for column in get_columns(column_group):
        is_dummy = any(column.name in block for block in get_blocks(column_group))
        if isinstance(column, NumberColumn) and not is_dummy:
            means = compute_lattice_bounds(get_lattices(column_group, column)).mean(0).mean(1)
            centres = (means.clip(MISSING_VALUE / 2) - column.mean) / column.scale
            return np.where(means == MISSING_VALUE, 0, centres)
    return None


def fit_link(
    columns: list[Column],
    values: Mapping[str, np.ndarray],
    individuals: np.ndarray,
    blocks: list[list[str]],
) -> Link:
    """Link `columns` by their most frequent combinations of at least `MIN_INDIVIDUALS` each."""
    exact = pd.DataFrame({c.name: make_comparable(values[c.name]) for c in columns})
    grouped = exact.groupby([make_comparable(_round_values(c, values[c.name])) for c in columns])
    is_common = count_individuals(grouped.ngroup().to_numpy(), individuals) >= MIN_INDIVIDUALS
    counts = grouped.size()[is_common].nlargest(MAX_CATEGORIES).sort_index()
    minima, maxima = (ends.loc[counts.index].to_numpy() for ends in (grouped.min(), grouped.max()))
    keeps_digits = (minima == maxima) & [not column.has_time_of_day for column in columns]
    combinations = np.where(keeps_digits, minima, counts.index.to_frame().to_numpy())
    shares = np.r_[len(exact) - counts.sum(), counts] / len(exact)
    return Link(columns, combinations.tolist(), shares.tolist(), blocks)


def find_dependent_pairs(
    columns: Sequence[Column], values: Mapping[str, np.ndarray], names: Collection[str]
) -> list[list[str]]:
    """The pairs in which one column is a function of the other, and either is in `names`."""
    matrix = np.array([make_comparable(values[column.name]) for column in columns])
    sample = np.ascontiguousarray(matrix[:, :: -(-matrix.shape[1] // _MAX_SAMPLE_SIZE)])
    named_indices = np.flatnonzero([column.name in names for column in columns])
    value_shares = (np.unique(v, return_counts=True)[1] / len(v) for v in sample)
    mismatch_rates = np.array([1 - np.square(shares).sum() for shares in value_shares])
    # Small samples eliminate most pairs cheaply.
    stages, pairs = [(sample, SCREENING_ROWS), (sample, None), (matrix, None)], []
    for index, column in enumerate(columns):
        others = np.arange(len(columns)) if column.name in names else named_indices
        others, is_ordered = others[others != index], isinstance(column, NumberColumn)
        for data, pair_limit in stages:
            if len(others):
                rates = mismatch_rates[others]
                violations, expected = _count_violations(
                    data, index, others, rates, is_ordered, pair_limit
                )
                mask = is_plausible if pair_limit else is_significant
                others = others[mask(violations, expected)]
        pairs += [[column.name, columns[other].name] for other in others]
    return pairs


def _count_violations(
    data: np.ndarray,
    key: int,
    others: np.ndarray,
    mismatch_rates: np.ndarray,
    is_ordered: bool,
    pair_limit: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """How often `others` differ where `key` repeats or, if it seldom does, are not monotone in it.

    Returns:
        Those counts among pairs of adjacent rows, and the counts for independent columns.
    """
    order = np.argsort(data[key], stable=True)
    is_tie = np.diff(data[key, order]) == 0
    is_monotone = is_ordered and is_tie.mean() < 0.5
    starts = np.flatnonzero(is_tie | is_monotone)
    starts = starts[:: len(starts) // pair_limit + 1] if pair_limit else starts
    steps = data[np.ix_(others, order[starts + 1])] - data[np.ix_(others, order[starts])]
    if is_monotone:
        return np.minimum((steps > 0).sum(1), (steps < 0).sum(1)), mismatch_rates * len(starts) / 2
    return (steps != 0).sum(1), mismatch_rates * len(starts)


def merge_overlapping_sets(name_sets: Sequence[Sequence[str]]) -> list[list[str]]:
    """The sorted unions of the `name_sets` that share a name, directly or transitively."""
    merged: list[set[str]] = []
    for names in map(set, name_sets):
        overlapping = [other for other in merged if other & names]
        merged = [*(other for other in merged if not other & names), names.union(*overlapping)]
    return sorted(map(sorted, merged))


def _round_values(column: Column, values: np.ndarray) -> np.ndarray:
    if not isinstance(column, NumberColumn):
        return values
    return np.floor(values) if column.has_time_of_day else np.round(values, column.decimals)
