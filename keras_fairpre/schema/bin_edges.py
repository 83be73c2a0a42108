"""Find the values of a number column at which a value of another column starts or stops occurring.

The age of majority is one: a level that spans it would let a converter write an employed child.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from keras_fairpre.schema.columns import Column, NumberColumn
from keras_fairpre.schema.relation_search import list_absences, mask_absent

_MIN_EXPECTED_ROWS = 20  # beyond an edge under independence, for their absence to be significant
_MAX_EXTRA_EDGES = 6  # per column, which bounds its level count
_MAX_SAMPLE_SIZE = 50_000


def find_bin_edges(
    columns: Sequence[Column], values: Mapping[str, np.ndarray]
) -> dict[str, list[float]]:
    """For each number column that needs extra edges: its edges, and the most significant extras."""
    step = len(values[columns[0].name]) // _MAX_SAMPLE_SIZE + 1
    sample = {column.name: values[column.name][::step] for column in columns}
    # A binned column that correlates with the number would suggest an edge at each of its own.
    exact_levels = {c.name: c.get_levels(sample[c.name]) for c in columns if c.has_exact_levels}
    # Another column may also decide where a binned one is absent.
    masks = [
        mask_absent(column, sample[column.name], ranges)
        for column in columns
        if not column.has_exact_levels
        for ranges in list_absences(column).values()
    ]
    discrete = [*exact_levels.values(), *(mask.astype(int) for mask in masks if mask.any())]
    edges = {}
    for column in columns:
        if not isinstance(column, NumberColumn) or column.name in exact_levels:
            continue
        numbers = sample[column.name]
        finite_rows = np.flatnonzero(np.isfinite(numbers))
        ascending = finite_rows[np.argsort(numbers[finite_rows])]
        scores: dict[float, float] = {}
        for order in (ascending, ascending[::-1]):
            ordered = numbers[order]
            run_starts = _get_run_starts(column.get_levels(ordered)), _get_run_starts(ordered)
            for levels in discrete:
                for index, expected_count in _find_late_onsets(levels[order], *run_starts):
                    edge = (ordered[index - 1] + ordered[index]) / 2
                    scores[edge] = max(expected_count, scores.get(edge, 0))
        if extra_edges := sorted(scores, key=scores.__getitem__)[-_MAX_EXTRA_EDGES:]:
            edges[column.name] = [*column.edges, *extra_edges]
    return edges


def _get_run_starts(values: np.ndarray) -> np.ndarray:
    """For each index, the first index of its run of equal values."""
    is_run_start = np.r_[True, values[1:] != values[:-1]]
    return np.maximum.accumulate(np.arange(len(values)) * is_run_start)


def _find_late_onsets(
    codes: np.ndarray, level_starts: np.ndarray, value_starts: np.ndarray
) -> Iterator[tuple[int, float]]:
    """Each index at which a code first occurs late in a level, and its expected count before it."""
    onsets = np.full(codes.max(initial=0) + 1, len(codes))
    np.minimum.at(onsets, codes, np.arange(len(codes)))
    for onset in onsets[onsets < len(codes)]:
        start = level_starts[onset]
        end = np.searchsorted(level_starts, start, "right")
        expected_count = (value_starts[onset] - start) * np.mean(codes[start:end] == codes[onset])
        if expected_count >= _MIN_EXPECTED_ROWS:
            yield value_starts[onset], expected_count
