"""Find one-hot blocks, orders between numbers, and columns that are absent when another says so."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from keras_fairpre.schema.cells import MISSING_TOKENS, compute_token
from keras_fairpre.schema.columns import (
    MISSING_VALUE,
    CategoryColumn,
    Column,
    NumberColumn,
    make_comparable,
)
from keras_fairpre.schema.links import merge_overlapping_sets
from keras_fairpre.schema.relations import (
    SCREENING_ROWS,
    Order,
    Presence,
    Ranges,
    Values,
    is_plausible,
    is_significant,
    mask_within_ranges,
)

_FALSE_TOKENS = {"false", "no", "n", "0"}
_SEPARATOR = re.compile(r"[_=:.\[ -]")


def find_one_hot_blocks(columns: Sequence[Column], values: Values) -> list[list[str]]:
    """The sets of flags of which at most one is set in a row."""
    flags = {c.name: f for c in columns if (f := _read_flag(c, values[c.name])) is not None}
    by_prefix = defaultdict(list)
    for name in flags:
        for separator in _SEPARATOR.finditer(name):
            by_prefix[name[: separator.end()]].append(name)
    # Names come first, since dummies of different categories may exclude each other too.
    blocks: list[list[str]] = []
    for prefix in sorted(by_prefix, key=len):
        names = [name for name in by_prefix[prefix] if name in flags]
        if len(names) > 1 and _are_exclusive([flags[name] for name in names]):
            blocks.append(names)
            flags = {name: flag for name, flag in flags.items() if name not in names}
    return merge_overlapping_sets([*blocks, *_grow_blocks(flags)])


def _read_flag(column: Column, values: np.ndarray) -> np.ndarray | None:
    if isinstance(column, NumberColumn):
        return values == 1 if np.isin(np.nan_to_num(values), (0, 1)).all() else None
    tokens = [compute_token(label) for label in column.labels]
    unset = [level for level, token in enumerate(tokens, 1) if token in {*_FALSE_TOKENS, ""}]
    is_flag = _FALSE_TOKENS.intersection(tokens) and len(tokens) - len(unset) < 2
    return ~np.isin(values, unset) if is_flag else None


def _are_exclusive(flags: Sequence[np.ndarray]) -> bool:
    counts, shares = np.sum(flags, 0), np.mean(flags, 1)
    expected = len(counts) * (shares.sum() ** 2 - np.square(shares).sum()) / 2
    return bool(is_significant((counts * (counts - 1) / 2).sum(), expected))


def _grow_blocks(flags: dict[str, np.ndarray]) -> Iterator[list[str]]:
    """From each flag in turn, add the most frequent ones that exclude all those before them."""
    names = sorted(flags, key=lambda name: -flags[name].sum())
    matrix = np.array([flags[name] for name in names], "float32")
    counts, covered = matrix.sum(-1), set[int]()
    for first in (index for index in range(len(names)) if index not in covered):
        block, union = [first], matrix[first]
        while True:
            # As many as make no overlap equally unlikely, so that a rare flag can complete a block.
            expected = -counts * np.log(max(1 - union.mean(), 1e-9))
            overlaps = matrix @ union
            if not (joins := is_significant(overlaps, expected) & (overlaps < counts / 10)).any():
                break
            block.append(int(joins.argmax()))
            union = np.maximum(union, matrix[block[-1]])
        if len(block) > 1:
            covered.update(block)
            yield [names[index] for index in block]


def find_orders(
    columns: Sequence[NumberColumn], values: Values, names: Collection[str]
) -> list[Order]:
    """The orders between two numbers or two dates, either of which is in `names`."""
    if len(columns) < 2:
        return []
    matrix = np.array([values[column.name] for column in columns])
    shuffled = np.random.default_rng(0).permutation(matrix, axis=-1)
    head, is_known, orders = matrix[:, :SCREENING_ROWS].copy(), np.isfinite(matrix), []
    known_shares = is_known.mean(-1)
    for index, column in enumerate(columns):
        if column.name not in names:
            continue
        own = matrix[index]
        for is_upper, compare in ((True, np.less), (False, np.greater)):
            screened = is_plausible(compare(head[index], head).sum(1), np.array(SCREENING_ROWS / 2))
            others = np.flatnonzero(screened)
            pair_counts = (is_known[others] & is_known[index]).sum(1)
            chance_counts = known_shares[others] * is_known[index].sum()
            expected = compare(own, shuffled[others]).sum(1) * pair_counts / chance_counts.clip(1)
            holds = is_significant(compare(own, matrix[others]).sum(1), expected)
            for other, pair_count in zip(others[holds], pair_counts[holds], strict=True):
                tie_count, name = (matrix[other] == own).sum(), columns[other].name
                if columns[other].dates == column.dates and tie_count < 0.99 * pair_count:
                    lower, upper = (name, column.name) if is_upper else (column.name, name)
                    orders.append(Order(lower, upper, not tie_count))
    return list(dict.fromkeys(orders))


def list_absences(column: Column) -> dict[str, Ranges]:
    """The ways in which a cell may be absent, by their display text."""
    if isinstance(column, CategoryColumn):
        return {
            repr(label) if label else "missing": [(level, level)]
            for level, label in enumerate(column.labels, 1)
            if label.casefold() in MISSING_TOKENS
        }
    margin, tolerance = column.placeholder_margin, column.tolerance
    return {
        "missing": [(MISSING_VALUE, MISSING_VALUE)],
        **({} if column.dates else {"0": [(-tolerance, tolerance)]}),
        **{column.format_value(v): [(v - margin / 2, v + margin / 2)] for v in column.placeholders},
    }


def mask_absent(column: Column, values: np.ndarray, ranges: Ranges) -> np.ndarray:
    """Which canonical `values` lie in `ranges`."""
    comparable = make_comparable(np.floor(values) if column.has_time_of_day else values)
    return mask_within_ranges(comparable, comparable, ranges)


def find_presences(
    columns: Sequence[Column], values: Values, names: Collection[str]
) -> list[Presence]:
    """The columns whose absence another's level or absence decides; either is in `names`."""
    absences = [
        (column.name, text, ranges, mask)
        for column in columns
        if len(column.shares) > 3 or column.shares[0]  # a flag is a function, and so is linked
        for text, ranges in list_absences(column).items()
        if 0 < (mask := mask_absent(column, values[column.name], ranges)).mean() < 1
    ]
    if not absences:
        return []
    masks = np.array([mask for *_, mask in absences], "float32")
    is_named = np.array([name in names for name, *_ in absences])
    expected = 2 * masks.sum(1) * (1 - masks.mean(1))
    presences: dict[frozenset[tuple[str, bytes]], Presence] = {}
    for column in columns:
        indices = np.flatnonzero(is_named | (column.name in names))
        subset = masks[indices]
        for codes, code_ranges in _list_partitions(column, values[column.name]):
            members = np.eye(len(code_ranges), dtype="float32")[codes]
            absent, totals = subset @ members, members.sum(0)
            violations = np.minimum(absent, totals - absent).sum(1)
            for index in np.flatnonzero(is_significant(violations, expected[indices])):
                name, text, ranges, mask = absences[indices[index]]
                selected = [code_ranges[k] for k in np.flatnonzero(2 * absent[index] > totals)]
                if name != column.name and selected:
                    cause = (2 * absent[index] > totals)[codes]
                    key = frozenset([(name, mask.tobytes()), (column.name, cause.tobytes())])
                    pair = {name: ranges, column.name: _merge_ranges(selected)}
                    presences.setdefault(key, Presence(pair, text))
    return list(presences.values())


def _list_partitions(column: Column, values: np.ndarray) -> Iterator[tuple[np.ndarray, Ranges]]:
    """Each row's part, and each part's range: by level and, since 0 may share a level, by sign."""
    starts = np.r_[MISSING_VALUE, column.level_starts.clip(MISSING_VALUE / 2)]
    partitions = [starts]
    if isinstance(column, NumberColumn) and (values == 0).any():
        partitions.append(np.r_[starts[:2], -column.tolerance, column.tolerance])
    elif isinstance(column, CategoryColumn):
        starts[1:] -= 0.5
    for starts in partitions:
        ends = np.nextafter(np.r_[starts[1:], -MISSING_VALUE], -np.inf)
        codes = np.searchsorted(starts, make_comparable(values), "right") - 1
        yield codes, list(zip(starts.tolist(), ends.tolist(), strict=True))


def _merge_ranges(ranges: Ranges) -> Ranges:
    merged = ranges[:1]
    for start, end in ranges[1:]:
        is_adjacent = np.nextafter(merged[-1][1], np.inf) >= start
        merged.append((merged.pop()[0] if is_adjacent else start, end))
    return merged
