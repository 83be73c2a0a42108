"""A column as a short list of levels.

A cell's canonical value is a float: a number itself (NaN if missing), or a category's level.
Level 0 is never a destination. It holds missing numbers, and rare or unseen categories.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from keras_fairpre.errors import InputError
from keras_fairpre.schema import cells, formatting

MIN_INDIVIDUALS = 5  # a value of fewer individuals may identify one, so it is never stored
RARE_LABEL = "(rare)"
MAX_VALUE = 1e300
MISSING_VALUE = -2 * MAX_VALUE  # represents NaN: below every number, once infinities are clipped


@dataclass(frozen=True)
class CategoryColumn:
    """A column whose level k + 1 is `labels[k]`.

    Attributes:
        shares: Each level's share of the training rows.
        labels: The categories. "" represents a missing value.
        spellings: The level of each frequent spelling, for exported lookup tables.
        holds_numbers: Whether categories are matched by numeric value, not by text.
    """

    kind: ClassVar[str] = "category"
    has_time_of_day: ClassVar[bool] = False
    single_precision: ClassVar[bool] = False
    has_exact_levels: ClassVar[bool] = True
    tolerance: ClassVar[float] = 0.5  # canonical values closer than this are equal
    name: str
    shares: list[float]
    labels: list[str]
    spellings: dict[str, int]
    holds_numbers: bool = False

    @property
    def rare_share(self) -> float:
        """The share of training rows whose value was too rare to store."""
        return self.shares[0]

    @property
    def _tokenizer(self) -> Callable[[str], str]:
        return cells.compute_number_token if self.holds_numbers else cells.compute_token

    @property
    def level_starts(self) -> np.ndarray:
        """The minimum canonical value of each level after 0."""
        return np.arange(1.0, len(self.shares))

    @property
    def destination_mask(self) -> np.ndarray:
        """A mask of the levels that a cell may move to."""
        return np.array([False, *(label != "" for label in self.labels)])

    @property
    def replacement_values(self) -> list[list[float]]:
        """The canonical value of each level after 0."""
        return self.level_starts[:, None].tolist()

    def encode(self, column: cells.ColumnLike) -> np.ndarray:
        """The canonical value of each cell, of shape [rows]."""
        parsed = cells.parse_column(column)
        levels = {self._tokenizer(label): level for level, label in enumerate(self.labels, 1)}
        tokens = parsed.get_tokens(self.holds_numbers)
        return np.array([levels.get(token, 0) for token in tokens], float)[parsed.codes]

    def get_levels(self, values: np.ndarray) -> np.ndarray:
        """The level of each canonical value."""
        return values.astype(int)

    def mask_out_of_distribution(self, values: np.ndarray) -> np.ndarray:
        """A mask of the values that were absent from training, or too rare to store."""
        return values == 0

    def decode(self, values: np.ndarray, column: pd.Series, rows: np.ndarray) -> pd.Series:
        """Canonical values as new cells for `rows` of `column`."""
        codes, levels = pd.factorize(values.astype(int))
        labels = [self.labels[level - 1] for level in levels]
        return formatting.format_categories(labels, codes, column, self._tokenizer)

    def format_level(self, level: int) -> str:
        """The display text of `level`."""
        return (self.labels[level - 1] or "(missing)") if level else RARE_LABEL

    def describe(self) -> str:
        """The inferred kind and the level count, as display text."""
        return f"category, {len(self.labels)} values"


@dataclass(frozen=True)
class NumberColumn:
    """A column whose level k + 1 is a range, represented by `replacement_values[k]`.

    Attributes:
        shares: Each level's share of the training rows.
        edges: The values at which levels 2, 3, ... begin.
        replacement_values: Shape [levels - 1, replacements]. A moved cell takes one of its level's.
        decimals: The precision, in decimal places.
        low, high: The training range, without its extremes.
        mean, scale: The mean and the standard deviation.
        dates: Whether values are days since 1970.
        lattices: For each replacement value, None or [start, stride, count, scale]. With the
            latter, the cell takes (start + stride * i) / scale for a random i below count.
        single_precision: Whether replacements are rounded to float32.
        has_time_of_day: Whether a date moves by whole days and keeps its time.
        rare_share: The share of training rows whose value is not a replacement value.
        placeholders: Values that stand for something else. Each has a level that no cell moves to.
        words: The placeholder of each text that stands among the numbers, by its token.
    """

    kind: ClassVar[str] = "number"
    name: str
    shares: list[float]
    edges: list[float]
    replacement_values: Annotated[list[list[float]], Field(alias="pools")]
    decimals: int
    low: float
    high: float
    mean: float
    scale: float
    dates: bool
    lattices: list[list[list[float] | None]] | None = None
    single_precision: bool = False
    has_time_of_day: bool = False
    rare_share: float = 0.0
    placeholders: list[float] = field(default_factory=list)
    words: dict[str, float] = field(default_factory=dict)

    @cached_property
    def replacement_lattices(self) -> np.ndarray:
        """The lattice of every replacement value, of shape [levels - 1, replacements, 4]."""
        values = np.array(self.replacement_values, float)
        slots = np.stack([values, *np.ones((3, *values.shape))], axis=-1)
        for level_slots, lattices in zip(slots, self.lattices or (), strict=False):
            level_slots[:] = [lattice or level_slots[i] for i, lattice in enumerate(lattices)]
        return slots

    @property
    def level_starts(self) -> np.ndarray:
        """The minimum canonical value of each level after 0."""
        return np.array([-np.inf, *self.edges])

    @property
    def destination_mask(self) -> np.ndarray:
        """A mask of the levels that a cell may move to."""
        is_ordinary = (values[0] not in self.placeholders for values in self.replacement_values)
        return np.array([False, *is_ordinary])

    @property
    def placeholder_margin(self) -> float:
        """A value closer than this to a placeholder is that placeholder. A date may have a time."""
        return 1.0 if self.dates else self.tolerance

    def mask_placeholders(self, values: np.ndarray) -> np.ndarray:
        """A mask of the canonical values that are placeholders."""
        return (np.abs(values[..., None] - self.placeholders) < self.placeholder_margin).any(-1)

    @property
    def has_exact_levels(self) -> bool:
        """Whether each level after 0 is one value, not a range."""
        return all(values[0] == values[-1] for values in self.replacement_values)

    @property
    def tolerance(self) -> float:
        """Canonical values closer than this are equal."""
        return 0.5 * 10.0**-self.decimals

    def encode(self, column: cells.ColumnLike) -> np.ndarray:
        """The canonical value of each cell, of shape [rows]. An unparsable cell raises."""
        parsed = cells.parse_column(column)
        values, is_unparsed = cells.parse_numbers(parsed, self.dates)
        if self.words and is_unparsed.any():
            values = np.where(is_unparsed, cells.look_up_words(parsed, self.words), values)
            is_unparsed &= np.isnan(values)
        if is_unparsed.any():
            expected = "an ISO date such as 2024-01-31" if self.dates else "a plain number"
            raise InputError(
                f"Column {self.name!r} holds {str(parsed.cells.iloc[is_unparsed.argmax()])!r}, which is "
                f"not {expected}; correct that cell or leave it blank."
            )
        return values

    def get_levels(self, values: np.ndarray) -> np.ndarray:
        """The level of each canonical value."""
        return np.where(np.isnan(values), 0, np.searchsorted(self.level_starts, values, "right"))

    def mask_out_of_distribution(self, values: np.ndarray) -> np.ndarray:
        """A mask of the values that lie outside the training range, or are missing where none was."""
        is_outside = ((values < self.low) | (values > self.high)) & ~self.mask_placeholders(values)
        return is_outside if self.shares[0] else is_outside | np.isnan(values)

    def decode(self, values: np.ndarray, column: pd.Series, rows: np.ndarray) -> pd.Series:
        """Canonical values as new cells for `rows` of `column`."""
        if self.dates:
            return formatting.format_dates(values, column, rows, whole_days=self.decimals == 0)
        return formatting.format_numbers(values, column)

    def format_level(self, level: int, last_level: int | None = None) -> str:
        """The display text of `level`, or of the range from it to `last_level`."""
        if level == 0:
            return "(missing)"
        levels = self.replacement_values[level - 1 : last_level or level]
        return " to ".join(map(self.format_value, sorted({levels[0][0], levels[-1][-1]})))

    def format_value(self, value: float) -> str:
        """The display text of a canonical value."""
        if word := next((word for word, code in self.words.items() if code == value), None):
            return word
        return str(self.decode(np.round([value], self.decimals), pd.Series([""]), np.arange(1))[0])

    def describe(self) -> str:
        """The inferred kind and the level count, as display text."""
        text = f"{'date' if self.dates else 'number'}, {len(self.replacement_values)} levels"
        return text + "".join(f", placeholder {self.format_value(v)}" for v in self.placeholders)


Column = CategoryColumn | NumberColumn


def make_comparable(values: np.ndarray) -> np.ndarray:
    """Canonical `values` made finite, with `MISSING_VALUE` for NaN, so that all are ordered."""
    return np.where(np.isnan(values), MISSING_VALUE, values.clip(-MAX_VALUE, MAX_VALUE))
