"""Numbers as people write them: with separators, and with currency and percent signs."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.schema import cells

_SPACES = " \xa0\u202f\u2009"
_CURRENCIES = "$€£¥₹₩₽₺₪"
_UNIT = rf"(?:[A-Z]{{0,2}}[{_CURRENCIES}]|USD|EUR|GBP|CHF|%)"
_WRITTEN = re.compile(
    rf"(?P<sign>[-+−(]?)(?P<prefix>{_UNIT}[{_SPACES}]?)?(?P<inner>[-−(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,'’{_SPACES}]*\d)?)(?P<exponent>[eE][-+]?\d+)?"
    rf"(?P<suffix>[{_SPACES}]?{_UNIT})?\)?"
)
_MIN_NUMERIC_SHARE = 0.8  # of distinct values; with fewer, the column is meant as text


def _compile_digits(decimal: str, separator: str) -> re.Pattern[str]:
    """Groups have three digits or, in India, two before the last three."""
    group = f"[{separator}'’{_SPACES}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return re.compile(rf"(?:\d*|{grouped})(?:[{decimal}]\d+)?")


_DIGITS = {".": _compile_digits(".", ","), ",": _compile_digits(",", ".")}


@dataclass(frozen=True)
class WrittenNumbers:
    """The cells of a column that look like numbers: one of each shape."""

    name: str
    matches: list[re.Match[str]]
    counts: list[int]  # of the distinct cells that each match stands for

    @classmethod
    def find(cls, name: str, texts: pd.Series) -> WrittenNumbers | None:
        """None if too few of the distinct, non-missing `texts` do."""
        if not any(_WRITTEN.fullmatch(text.strip()) for text in texts[:50].tolist()):
            return None
        codes, examples = _group_by_shape(texts)
        found = {
            match: count
            for text, count in zip(examples, np.bincount(codes).tolist(), strict=True)
            if (match := _WRITTEN.fullmatch(text.strip()))
            and any(pattern.fullmatch(match["digits"]) for pattern in _DIGITS.values())
        }
        is_numeric = sum(found.values()) >= _MIN_NUMERIC_SHARE * len(texts)
        return cls(name, list(found), list(found.values())) if is_numeric else None

    def list_decimals(self) -> set[str]:
        """The decimal separators under which every number is valid."""
        return {d for d in _DIGITS if all(_DIGITS[d].fullmatch(m["digits"]) for m in self.matches)}

    def find_example(self, separators: str) -> str | None:
        """A number that holds one of `separators`."""
        return next((m[0] for m in self.matches if set(separators) & set(m["digits"])), None)

    def create_notation(self, decimal: str) -> NumberNotation:
        """Their notation. One that is invalid under `decimal` is refused."""
        if bad := [m[0] for m in self.matches if not _DIGITS[decimal].fullmatch(m["digits"])]:
            raise InputError(
                f"Column {self.name!r} holds {bad[0]!r}, which is no number with the decimal separator "
                f"{decimal!r}; correct it, set `decimal`, or name the column in `categorical`."
            )
        affixes = Counter[tuple[str, str]]()
        for match, count in zip(self.matches, self.counts, strict=True):
            affixes[match["prefix"] or "", match["suffix"] or ""] += count
        if len(units := {"".join(pair).strip(_SPACES) for pair in affixes} - {""}) > 1:
            raise InputError(
                f"Column {self.name!r} mixes {format_values(sorted(units))}; convert its amounts to one unit."
            )
        prefix, suffix = affixes.most_common(1)[0][0]
        separators = (
            c for m in self.matches for c in m["digits"] if not c.isdigit() and c != decimal
        )
        negative = next((m for m in self.matches if m["sign"].strip("+") or m["inner"]), None)
        positive = f"{prefix}{{}}{suffix}"
        template = f"-{positive}"
        if negative:
            closing = ")" * negative[0].endswith(")")
            template = f"{negative['sign']}{prefix}{negative['inner']}{{}}{suffix}{closing}"
        return NumberNotation(decimal, next(separators, ""), positive, template)


@dataclass(frozen=True)
class NumberNotation:
    """Between a column's numbers as written, and plain ones such as -1234.5.

    Attributes:
        separator: Of thousands, if any.
        positive, negative: Templates for the digits.
    """

    decimal: str
    separator: str = ""
    positive: str = "{}"
    negative: str = "-{}"

    def parse_column(self, column: pd.Series) -> pd.Series:
        """`parse_text` of each cell. For most shapes, plain replacements give that faster."""
        codes, examples = _group_by_shape(column)
        guesses = self._replace_symbols(pd.Series(examples, dtype="str")).tolist()
        is_wrong = [g != self.parse_text(text) for g, text in zip(guesses, examples, strict=True)]
        rows = np.flatnonzero(np.array([*is_wrong, False])[codes])
        exact = column.iloc[rows].map(cache(self.parse_text)).astype("str")
        return cells.replace_cells(self._replace_symbols(column), rows, exact)

    def _replace_symbols(self, texts: pd.Series) -> pd.Series:
        for symbol in filter(None, [*self.positive.split("{}"), self.separator]):
            texts = texts.str.replace(symbol, "")
        return texts.str.replace(self.decimal, ".")

    def parse_text(self, text: str) -> str:
        """The plain number. Any other text stays as it is."""
        match = _WRITTEN.fullmatch(text.strip())
        if not match or not _DIGITS[self.decimal].fullmatch(match["digits"]):
            return text
        digits = re.sub(rf"[^\d{self.decimal}]", "", match["digits"]).replace(",", ".")
        sign = "-" if match["sign"].strip("+") or match["inner"] else match["sign"]
        return f"{sign}{digits}{match['exponent'] or ''}"

    def format_text(self, plain: str, original: str) -> str:
        """The inverse of `parse_text`."""
        if not (match := re.fullmatch(r"([-+]?)(\d*)(\.?)(\d*(?:[eE][-+]?\d+)?)", plain.strip())):
            return plain
        sign, integer, point, rest = match.groups()
        digits = re.sub(r"(?<=\d)(?=(\d{3})+$)", self.separator, integer) + self.decimal * len(
            point
        )
        return (self.negative if sign == "-" else sign + self.positive).format(digits + rest)


def _group_by_shape(texts: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each text's code, or -1 if it is missing, and the first text of each code."""
    shapes = cells.compute_shapes(pa.array(texts.array)).dictionary_encode()
    codes = shapes.indices.fill_null(-1).to_numpy()
    first_rows = np.maximum.accumulate(codes).searchsorted(np.arange(len(shapes.dictionary)))
    return codes, texts.array.take(first_rows).tolist()
