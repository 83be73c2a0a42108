"""Numbers that stand for something else, such as -999 for "unknown" or 9999-12-31 for "open"."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from keras_fairpre.schema.cells import ParsedColumn, parse_numbers
from keras_fairpre.schema.columns import MIN_INDIVIDUALS, NumberColumn
from keras_fairpre.schema.individuals import count_individuals
from keras_fairpre.schema.kinds import MAX_WORDS

_MAX_PER_END = 3  # surveys use up to three codes, such as 97, 98 and 99
_MIN_ORDINARY_VALUES = 10  # with fewer, every value may be a code
_CODE_DIGITS = re.compile(r"9+[7-9]|(\d)\1{2,}")
_MIN_SPIKE = 3  # times the count or the spacing of the nearest values
_MIN_ZERO_DISTANCE = 20  # times the others' range; a nearer 0 is an ordinary amount
_MAX_MAGNITUDE = 2.0**53


def find_placeholders(values: np.ndarray, individuals: np.ndarray, dates: bool) -> list[float]:
    """The placeholders at either end of canonical `values`, in ascending order."""
    is_valid = np.abs(values) < _MAX_MAGNITUDE
    values, individuals = (np.floor(values) if dates else values)[is_valid], individuals[is_valid]
    distinct, counts = np.unique(values, return_counts=True)
    placeholders: list[float] = []
    for _ in range(2):  # the upper end, then the lower
        codes: list[float] = []
        kept = len(distinct)
        # A few stray extremes may lie beyond a placeholder.
        for end in range(len(distinct) - 1, _MIN_ORDINARY_VALUES - 1, -1):
            if counts[end + 1 : kept].sum() >= MIN_INDIVIDUALS and counts[end] < MIN_INDIVIDUALS:
                break
            if len(np.unique(individuals[values == distinct[end]])) >= MIN_INDIVIDUALS:
                codes.append(float(distinct[end]))
                if _is_placeholder(distinct[: end + 1], counts[: end + 1], dates):
                    placeholders, codes, kept = [*placeholders, *codes], [], end
            if len(distinct) - end >= _MAX_PER_END + MIN_INDIVIDUALS or len(codes) >= _MAX_PER_END:
                break
        distinct, counts = distinct[:kept][::-1], counts[:kept][::-1]
    return sorted(placeholders)


def assign_word_codes(column: ParsedColumn, individuals: np.ndarray) -> dict[str, float]:
    """A placeholder below all its numbers for each common word of a column, such as "Exempt"."""
    numbers, is_word = parse_numbers(column)
    if not is_word.any():
        return {}
    words, indices = np.unique(np.array(column.tokens)[column.codes[is_word]], return_inverse=True)
    common = words[count_individuals(indices, individuals[is_word]) >= MIN_INDIVIDUALS]
    first = -(10.0 ** np.ceil(np.log10(np.abs(numbers[np.isfinite(numbers)]).max(initial=1) + 1)))
    return {str(word): float(first - 2 * index) for index, word in enumerate(common[:MAX_WORDS])}


def _is_placeholder(distinct: np.ndarray, counts: np.ndarray, dates: bool) -> bool:
    """Whether the last of the ordered `distinct` values is one."""
    value, others = distinct[-1], distinct[:-1]
    distance, extent = abs(value - others[-1]), np.ptp(others)
    if distance > extent * (_MIN_ZERO_DISTANCE if value == 0 else 1):
        return True
    if dates:
        day = str(np.datetime64(int(value), "D"))
        return bool(distance > 365) and day.endswith(("01-01", "12-30", "12-31"))
    if value < 0 <= others.min() and value.is_integer():
        return True
    is_spike = counts[-1] >= _MIN_SPIKE * counts[-4:-1].mean()
    is_spike |= distance >= _MIN_SPIKE * np.abs(np.diff(others[-4:])).mean()
    digits = np.format_float_positional(abs(value), trim="-").replace(".", "")
    return bool(is_spike and _CODE_DIGITS.fullmatch(digits))


def add_placeholder_levels(column: NumberColumn, shares: Mapping[float, float]) -> NumberColumn:
    """Give each placeholder a level. `column` was fitted with their `shares` of rows as missing."""
    fractions = (np.format_float_positional(value).partition(".")[2] for value in shares)
    decimals = max([column.decimals, *map(len, fractions)])
    column = replace(column, decimals=decimals, placeholders=list(shares))
    low = [value for value in shares if value < column.replacement_values[0][0]]
    high, width = list(shares)[len(low) :], len(column.replacement_values[0])

    def surround[T](levels: list[T], by_value: Mapping[float, T]) -> list[T]:
        return [*map(by_value.__getitem__, low), *levels, *map(by_value.__getitem__, high)]

    margin = column.placeholder_margin
    missing_share = round(column.shares[0] - sum(shares.values()), 12) + 0.0
    return replace(
        column,
        shares=[missing_share, *surround(column.shares[1:], shares)],
        edges=surround(column.edges, {v: v + (margin if v in low else -margin) for v in shares}),
        replacement_values=surround(column.replacement_values, {v: [v] * width for v in shares}),
        lattices=column.lattices and surround(column.lattices, {v: [None] * width for v in shares}),
    )
