"""Find the rows that belong to one individual.

Rarity is counted in individuals, and all rows of one are in the same partition of a split.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from keras_fairpre.schema import cells
from keras_fairpre.schema.columns import MIN_INDIVIDUALS
from keras_fairpre.schema.hashing import normalize_ids
from keras_fairpre.settings import Settings

_MAX_ROW_SHARE = 0.02  # a value or a row that is more frequent belongs to several individuals
_MAX_COINCIDENCE_SHARE = 0.1  # of identical rows that independent draws may explain, if copies
_MIN_COPY_SHARE = 0.1  # of rows; a few identical pairs occur in any real table
_MIN_KEY_VALUES = 30  # repeated values; a column with fewer holds categories
_MAX_MISMATCH_RATIO = 0.15  # allows for key collisions between individuals
_MIN_EXPECTED_MISMATCHES = 20  # under independence, for their absence to be significant
_MIN_ALTERNATION_RATIO = 0.4  # relative to a random order; a proxy keeps each group contiguous


def identify_individuals(table: cells.TableLike, settings: Settings) -> np.ndarray:
    """Each row's individual, numbered from 0 in order of first appearance.

    Rows are one individual's if they share an `id`, are copies of each other, or share the value of
    a column that acts as a key, such as a wage that is each person's own.

    Args:
        table: Rows that hold the sensitive columns and any `id`.
        settings: The columns' roles.

    Returns:
        Integers of shape [rows].
    """
    from scipy.sparse import coo_array, csgraph  # noqa: PLC0415  (slow to import)

    parsed = cells.parse_table(table)
    names = sorted(set(parsed) - {settings.id, settings.weight_column, *settings.drop})
    codes = {name: parsed[name].codes for name in names}
    partitions = [_find_copies(codes)]
    if settings.id is not None:
        id_codes, ids = normalize_ids(parsed[settings.id])
        partitions.append(pd.factorize(ids)[0][id_codes])
    row_count = len(partitions[0])
    is_distinct = np.all([_get_first_rows(p) == np.arange(row_count) for p in partitions], 0)
    partitions += _find_keys(parsed, codes, is_distinct, settings)
    rows = np.tile(np.arange(row_count), len(partitions))
    first_rows = np.concatenate([_get_first_rows(partition) for partition in partitions])
    edges = coo_array((np.ones(len(rows)), (rows, first_rows)), shape=(row_count, row_count))
    return pd.factorize(csgraph.connected_components(edges, directed=False)[1])[0]


def count_individuals(
    codes: np.ndarray, individuals: np.ndarray, code_count: int = 0
) -> np.ndarray:
    """For each code, the number of distinct individuals among its rows."""
    return np.bincount(codes[mask_distinct_pairs(codes, individuals)], minlength=code_count)


def mask_distinct_pairs(values: np.ndarray, individuals: np.ndarray) -> np.ndarray:
    """True for the first row in which an individual holds a value."""
    if np.bincount(individuals).max(initial=0) <= 1:
        return np.ones(len(values), bool)
    pairs = pd.factorize(values)[0] * (individuals.max(initial=0) + 1) + individuals
    return ~pd.Index(pairs).duplicated()


def shuffle_individuals(individuals: np.ndarray, seed: int) -> np.ndarray:
    """Row indices in a seeded random order in which each individual's rows are adjacent."""
    positions = np.argsort(np.random.default_rng(seed).permutation(len(individuals)))
    return np.lexsort((positions, positions[_get_first_rows(individuals)]))


def sample_individuals(individuals: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask of the rows of a seeded random `share` of the individuals."""
    count = individuals.max(initial=-1) + 1
    return (np.random.default_rng(seed).permutation(count) < share * count)[individuals]


def compute_design_effect(individuals: np.ndarray) -> float:
    """The maximum factor by which repeated rows can multiply a rate's variance (Kish)."""
    return float(np.square(np.bincount(individuals)).sum() / max(len(individuals), 1))


def _get_first_rows(codes: np.ndarray) -> np.ndarray:
    """For each row, the index of the first row with its code."""
    _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first_rows[inverse]


def _count_equal_rows(keys: np.ndarray) -> np.ndarray:
    codes = pd.factorize(keys)[0]
    return np.bincount(codes)[codes]


def _find_copies(codes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Codes that identical rows share, unless they are coincidences.

    Where independent rows coincide, many others differ from them in just one column.
    """
    rng = np.random.default_rng(0)
    words = [rng.integers(2**63, size=c.max(initial=0) + 1)[c] for c in codes.values()]
    row_hashes = np.bitwise_xor.reduce(words)
    copy_counts, rows = _count_equal_rows(row_hashes), np.arange(len(row_hashes))
    is_copy = (copy_counts > 1) & (copy_counts <= _MAX_ROW_SHARE * len(rows))
    for column_words in words:
        if not is_copy.any():
            break
        neighbour_counts = _count_equal_rows(row_hashes ^ column_words) - copy_counts
        value_counts = _count_equal_rows(column_words) - copy_counts
        expected = neighbour_counts * value_counts / (len(rows) - copy_counts - value_counts + 1)
        is_copy &= expected < _MAX_COINCIDENCE_SHARE * (copy_counts - 1)
    if is_copy.mean() < _MIN_COPY_SHARE:
        is_copy &= copy_counts >= MIN_INDIVIDUALS
    return np.where(is_copy, _get_first_rows(row_hashes), rows)


def _find_keys(
    table: Mapping[str, cells.ParsedColumn],
    codes: Mapping[str, np.ndarray],
    is_distinct: np.ndarray,
    settings: Settings,
) -> Iterator[np.ndarray]:
    """Codes from each many-valued column that determines the group without being a proxy for it.

    Only rows in the mask `is_distinct` count, since every column agrees among copies.
    """
    sensitive = [codes[name] for name in settings.sensitive]
    levels = [range(column.max(initial=0) + 1) for column in sensitive]
    groups = pd.MultiIndex(levels, sensitive).factorize()[0]
    features = [name for name in codes if name not in (settings.target, *settings.sensitive)]
    rows = np.arange(len(groups))
    for name in set(features) - set(settings.categorical):
        counts = np.bincount(codes[name], is_distinct)
        is_repeated = (counts > 1) & (counts <= _MAX_ROW_SHARE * len(rows))
        if is_repeated.sum() < _MIN_KEY_VALUES:
            continue
        first_rows = np.where(
            is_repeated[codes[name]] & is_distinct, _get_first_rows(codes[name]), rows
        )
        if not _is_determined(groups, first_rows):
            continue
        others = [_is_determined(codes[other], first_rows) for other in features if other != name]
        if sum(others) > len(others) / 2 or _is_interleaved(table[name], groups, first_rows):
            yield np.where(groups == groups[first_rows], first_rows, rows)


def _compute_mismatch_rate(codes: np.ndarray) -> float:
    """The probability that two random rows differ."""
    return float(1 - np.square(np.bincount(codes) / len(codes)).sum())


def _is_determined(codes: np.ndarray, first_rows: np.ndarray) -> bool:
    """Whether rows agree with their key's first row far more often than under independence."""
    expected = _compute_mismatch_rate(codes) * (first_rows != np.arange(len(codes))).sum()
    mismatch_count = (codes != codes[first_rows]).sum()
    is_significant = expected >= _MIN_EXPECTED_MISMATCHES
    return bool(is_significant and mismatch_count <= _MAX_MISMATCH_RATIO * expected)


def _is_interleaved(column: cells.ParsedColumn, groups: np.ndarray, first_rows: np.ndarray) -> bool:
    """Whether groups alternate along a number column, unlike age bands along age."""
    rows = np.unique(first_rows[first_rows != np.arange(len(groups))])
    numbers, is_unparsed = (array[rows] for array in cells.parse_numbers(column))
    alternation_rate = np.mean(np.diff(groups[rows][np.argsort(numbers)]) != 0)
    min_rate = _MIN_ALTERNATION_RATIO * _compute_mismatch_rate(groups)
    return not is_unparsed.any() and alternation_rate > min_rate
