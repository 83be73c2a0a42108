"""How to read a table's file: what the user says about it, and which columns a command uses."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from keras_fairpre.errors import InputError
from keras_fairpre.schema import NumberColumn, Schema, compute_token, holds_plain_values
from keras_fairpre.settings import Settings

USER_OPTIONS = ("encoding", "sheet", "columns", "date_format", "decimal")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Names match in any case and padding.

    Attributes:
        encoding: Of text that is not Unicode.
        sheet: The name of a workbook's sheet.
        columns: The names, for a file without a header.
        date_format: The `strptime` format of dates that could be read in two ways.
        decimal: The decimal separator of numbers that could be read in two ways.
        required: Columns that tell the table's sheet from others.
        parsed: The columns whose numbers and dates the command reads. None means all.
        unparsed: Exceptions to that.
        parses_dates: False reads only numbers.
    """

    encoding: str | None = None
    sheet: str | None = None
    columns: Sequence[str] | None = None
    date_format: str | None = None
    decimal: str | None = None
    required: Collection[str] = ()
    parsed: Collection[str] | None = None
    unparsed: Collection[str] = ()
    parses_dates: bool = True

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` must be '.' or ','. Received: decimal={self.decimal!r}")
        if self.date_format is not None and "%d" not in self.date_format:
            raise InputError(
                f"`date_format` must be like '%d/%m/%Y'. Received: date_format={self.date_format!r}"
            )

    def select_parsed(self, names: Iterable[str]) -> list[str]:
        """Those of a file's column `names` whose numbers and dates are read."""
        parsed, unparsed = (set(map(compute_token, n or ())) for n in (self.parsed, self.unparsed))
        tokens = {name: compute_token(name) for name in names}
        return [
            name
            for name, token in tokens.items()
            if token not in unparsed and (self.parsed is None or token in parsed)
        ]

    def use_settings(self, settings: Settings) -> Self:
        """The options for a training table."""
        unparsed = [*settings.categorical, *settings.drop, *filter(None, [settings.id])]
        return replace(self, required=[settings.target, *settings.sensitive], unparsed=unparsed)

    def use_schema(self, schema: Schema, settings: Settings) -> Self:
        """The options for rows like a converter's training table."""
        parsed = [
            column.name
            for column in schema.columns
            if isinstance(column, NumberColumn) or holds_plain_values(column.labels)
        ]
        parsed += filter(None, [settings.weight_column, settings.time_column])
        return replace(self, required=[column.name for column in schema.features], parsed=parsed)

    def use_columns(self, numbers: Iterable[str | None], others: Iterable[str] = ()) -> Self:
        """The options for a table of which only `numbers` and `others` are read."""
        parsed = list(filter(None, numbers))
        return replace(
            self, required=[*parsed[:1], *others], parsed=[*(self.parsed or ()), *parsed]
        )
