"""What holds between the cells of a row. Links, which hold by enumeration, are in `links`."""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from keras_fairpre.schema.records import Record

SCREENING_ROWS = 128

type Ranges = list[tuple[float, float]]  # closed intervals of values from `make_comparable`
type Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Formula:
    """`result` is a sum or a product. The converter moves its operands, and computes it again.

    Attributes:
        terms, inverse_terms: The columns that are added and subtracted, or multiplied and divided.
        constant: A further term.
        decimals: Those that `result` is rounded to; None if it is not rounded.
        rounding_offset: What is added, in units of the last decimal, before rounding down.
        tolerance: The formula holds in a row whose error is smaller.
    """

    result: str
    is_sum: bool
    terms: list[str]
    inverse_terms: list[str]
    constant: float
    decimals: int | None = None
    rounding_offset: float = 0.5
    tolerance: float = 0.0

    @property
    def operands(self) -> list[str]:
        """The distinct columns on the right side."""
        return list(dict.fromkeys([*self.terms, *self.inverse_terms]))

    @property
    def names(self) -> list[str]:
        """All of its columns."""
        return [self.result, *self.operands]

    def compute(self, values: Values, fill_zeros: Callable = np.nan_to_num) -> np.ndarray:
        """The right side. A sum's missing operand counts as 0; tensors need their own `fill_zeros`."""
        if self.is_sum:
            values = {name: fill_zeros(values[name]) for name in self.operands}
        combine, invert = (
            (operator.add, operator.sub) if self.is_sum else (operator.mul, operator.truediv)
        )
        with np.errstate(all="ignore"):
            total = reduce(combine, (values[name] for name in self.terms), np.array(self.constant))
            return reduce(invert, (values[name] for name in self.inverse_terms), total)

    def __str__(self) -> str:
        combine, invert = (" + ", " - ") if self.is_sum else (" * ", " / ")
        is_neutral = self.terms and self.constant == (0 if self.is_sum else 1)
        terms = self.terms if is_neutral else [f"{self.constant:.15g}", *self.terms]
        return f"{self.result} = {invert.join([combine.join(terms), *self.inverse_terms])}"


@dataclass(frozen=True)
class Order:
    """`lower` does not exceed `upper` or, if `is_strict`, stays below it."""

    lower: str
    upper: str
    is_strict: bool

    @property
    def names(self) -> list[str]:
        """Both of its columns."""
        return [self.lower, self.upper]

    def mask_broken(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Where the order fails. A missing value breaks nothing. Tensors also work."""
        return lower >= upper if self.is_strict else lower > upper

    def __str__(self) -> str:
        return f"{self.lower} {'<' if self.is_strict else '<='} {self.upper}"


@dataclass(frozen=True)
class Presence:
    """One column is absent exactly where another is in some ranges. No cell enters or leaves them.

    Attributes:
        ranges: By column, the absent one first.
        absence: Display text: "missing", or the value that means absence.
    """

    ranges: dict[str, Ranges]
    absence: str

    @property
    def names(self) -> list[str]:
        """Both of its columns."""
        return list(self.ranges)

    def __str__(self) -> str:
        return f"{self.names[0]} is {self.absence} exactly where {self.names[1]} says so"


type Relation = Formula | Order | Presence


@dataclass(frozen=True)
class Relations(Record):
    """A table's relations. A formula follows those whose results it reads."""

    formulas: list[Formula] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    presences: list[Presence] = field(default_factory=list)

    def __iter__(self) -> Iterator[Relation]:
        yield from self.formulas
        yield from self.orders
        yield from self.presences

    def select(self, names: Collection[str]) -> Relations:
        """Those that involve one of `names`."""
        return self.filter(lambda relation: set(relation.names).intersection(names))

    def filter(self, predicate: Callable[[Relation], object]) -> Relations:
        """Those for which `predicate` is true."""
        return Relations(*(list(filter(predicate, kind)) for kind in vars(self).values()))

    def get_operands(self) -> dict[str, set[str]]:
        """For each result, every column that it is computed from, directly or not."""
        operands: dict[str, set[str]] = {}
        for formula in self.formulas:
            indirect = (operands.get(name, ()) for name in formula.operands)
            operands[formula.result] = set(formula.operands).union(*indirect)
        return operands


def mask_within_ranges(low: np.ndarray, high: np.ndarray, ranges: Ranges) -> np.ndarray:
    """Whether each interval lies within one of `ranges`. Tensors also work."""
    return reduce(operator.or_, ((low >= start) & (high <= end) for start, end in ranges))


def is_significant(violations: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Whether `violations` are only typos, where independent columns would have `expected` many."""
    return (expected >= 20) & (violations <= np.minimum(expected / 20, 5) + 0.002 * expected)


def is_plausible(violations: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Whether a sample of `SCREENING_ROWS` leaves open that `is_significant` holds in all rows."""
    return violations <= 5 + 0.05 * expected
