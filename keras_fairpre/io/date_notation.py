"""Dates as people write them, in any order of day, month and year."""

import re
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import pandas as pd

from keras_fairpre.errors import InputError

_TIME = r"(?P<time>,?[T ]\s*\d\d?:\d\d.*)?"
_WRITTEN = re.compile(
    r"(?P<day>\d{1,4}([./-])\d\d?\2\d{1,4}|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})"
    + _TIME
)
_ISO = re.compile(r"(?P<day>\d{4}-\d\d-\d\d)" + _TIME)
_CLOCK = re.compile(r",?[T ]\s*(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s*([AP]M)?\s*(.*)", re.IGNORECASE)
# Nobody writes the month first between full stops. A year of two digits has no known century.
_FORMATS = (
    *(
        "%m/%d/%Y",
        "%d/%m/%Y",
        "%m-%d-%Y",
        "%d-%m-%Y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%Y-%m-%d",
    ),
    *(
        f"{f}%Y".replace("%b", m)
        for f in ("%d %b ", "%d-%b-", "%b %d, ", "%b %d ")
        for m in ("%b", "%B")
    ),
)
_MIN_DATE_SHARE = 0.8  # of distinct values; with fewer, the column is meant as text
_parse_day = lru_cache(40_000)(date.strptime)  # a century of days, which chunks and columns share


@dataclass(frozen=True)
class WrittenDates:
    """The distinct days of a column that look like dates, but not like ISO 8601."""

    name: str
    days: pd.Series

    @classmethod
    def find(cls, name: str, texts: pd.Series) -> WrittenDates | None:
        """None if too few of the distinct, non-missing `texts` do."""
        if not any(_WRITTEN.fullmatch(t.strip()) and not _ISO.match(t.strip()) for t in texts[:50]):
            return None
        matches = [match for text in texts.tolist() if (match := _WRITTEN.fullmatch(text.strip()))]
        if len(matches) < _MIN_DATE_SHARE * len(texts):
            return None
        days = dict.fromkeys(m["day"] for m in matches if not _ISO.fullmatch(m["day"]))
        return cls(name, pd.Series(list(days), dtype="str"))

    def list_formats(self, date_format: str | None) -> list[str]:
        """`date_format` if it reads every day; else each usual format that does so in its own way."""
        readings: dict[bytes, str] = {}
        for candidate in (*filter(None, [date_format]), *_FORMATS):
            if self._parse_days(self.days[:1], candidate).isna().any():
                continue
            if (days := self._parse_days(self.days, candidate)).notna().all():
                if candidate == date_format:
                    return [candidate]
                readings.setdefault(days.to_numpy("datetime64[D]").tobytes(), candidate)
        return list(readings.values())

    def create_notation(self, formats: list[str]) -> DateNotation:
        """Their notation, if `formats` is one."""
        if len(formats) != 1:
            cause = "could be read as " + " or ".join(map(repr, formats))
            raise InputError(
                f"Column {self.name!r} holds dates such as {self.days[0]!r}, which "
                f"{cause if formats else 'fit no single known format'}; set `date_format`, such as "
                "'%d/%m/%Y', or name the column in `categorical`."
            )
        return DateNotation(
            formats[0], not self.days.str.contains(r"(?:^|[^0-9])[0-9](?:[^0-9]|$)").any()
        )

    @staticmethod
    def _parse_days(days: pd.Series, candidate: str) -> pd.Series:
        return pd.to_datetime(days, format=candidate, errors="coerce")


@dataclass(frozen=True)
class DateNotation:
    """Between a column's dates as written, and ISO 8601."""

    format: str
    has_leading_zeros: bool

    def parse_column(self, column: pd.Series) -> pd.Series:
        """`parse_text` of each cell."""
        codes, distinct = pd.factorize(column)
        texts = pd.array(list(map(self.parse_text, distinct.tolist())), "str")
        return pd.Series(texts.take(codes, allow_fill=True), column.index)

    def parse_text(self, text: str) -> str:
        """The date in ISO 8601. Any other text stays as it is."""
        if not (match := _WRITTEN.fullmatch(text.strip())):
            return text
        try:
            day = _parse_day(match["day"], self.format)
        except ValueError:
            return text
        return day.isoformat() + _parse_time(match["time"])

    def format_text(self, plain: str, original: str) -> str:
        """The inverse of `parse_text`. A time that has not changed is written as in `original`."""
        if not (new := _ISO.fullmatch(plain.strip())):
            return plain
        day = date.fromisoformat(new["day"]).strftime(self.format)
        day = day if self.has_leading_zeros else re.sub(r"\b0(?=\d\b)", "", day)
        time, old = new["time"] or "", _WRITTEN.fullmatch(original.strip())
        if not old or not old["time"]:
            return day + time
        return day + (
            old["time"] if _parse_time(old["time"]) == time else _format_time(time, old["time"])
        )


def _parse_time(text: str | None) -> str:
    if not text or not (match := _CLOCK.fullmatch(text)):
        return text or ""
    hour, rest, half, zone = match.groups()
    hour = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    return f" {hour:02}{rest}{zone}"


def _format_time(plain: str, original: str) -> str:
    """The time `plain`, on the clock and with the spacing of `original`."""
    new, old = _CLOCK.fullmatch(plain), _CLOCK.fullmatch(original)
    if not (new and old):
        return plain
    hour, text = int(new[1]), original
    if half := old[3]:
        name = "PM" if hour >= 12 else "AM"
        text, hour = text.replace(half, name if half.isupper() else name.lower()), hour % 12 or 12
    width = 2 if old[1].startswith("0") or not half else 1
    return f"{text[: old.start(1)]}{hour:0{width}}{new[2]}{text[old.end(2) :]}"
