"""Format new values like their column's cells, so that no spelling marks a cell as changed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from keras_fairpre.schema import cells

_SAMPLE_SIZE = 1000  # cells from which a column's format is inferred
_NUMBER = re.compile(
    r"\s*(?P<sign>[-+]?)(?=\.?\d)(?P<integer>\d*)\.?(?P<fraction>\d*)(?P<exponent>[eE][-+]?\d+)?\s*"
)
_TIMESTAMP = re.compile(r"(\s*)(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?)(.*)", re.DOTALL)
_DAY_SECONDS = 86400


def format_numbers(numbers: np.ndarray, column: pd.Series) -> pd.Series:
    """`numbers` as cells of `column`: its decimals, signs and padding, if it holds text."""
    if _get_cell_type(column) != "text":
        are_integers = (numbers % 1 == 0).all() and (np.abs(numbers) < 2**53).all()
        return pd.Series(numbers.astype("int64") if are_integers else numbers)
    shapes = _count_texts(cells.compute_shapes(_sample_cells(column)))
    examples = {m: count for text, count in shapes.items() if (m := _NUMBER.fullmatch(text))}
    texts = _format_like(numbers, examples)
    if not any(match[0] != match[0].strip() for match in examples):
        return texts
    return texts.map(_infer_padding(Counter({m[0]: count for m, count in examples.items()})))


def format_dates(
    days: np.ndarray, column: pd.Series, rows: np.ndarray, whole_days: bool
) -> pd.Series:
    """`days` since 1970 as the cells at `rows`, each with that cell's zone and layout.

    With `whole_days`, a cell moves by whole days and keeps its time of day.
    """
    if isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_date(column.dtype.pyarrow_dtype):
        return pd.Series(pa.array(np.floor(days).astype("int32"), pa.date32()), dtype=column.dtype)
    templates = column.iloc[rows].reset_index(drop=True)
    old_days = cells.parse_numbers(templates, dates=True)[0]
    is_missing = np.isnan(old_days)
    if is_missing.any():
        templates = templates.mask(is_missing, _find_date_template(column))
        old_days = cells.parse_numbers(templates, dates=True)[0]
    keeps_time = whole_days & ~is_missing
    shifts = np.where(keeps_time, np.floor(days) - np.floor(old_days), days - old_days)
    seconds = np.round(shifts * _DAY_SECONDS).astype("int64")
    if cells.has_date_dtype(column):
        return _shift_timestamps(templates, seconds, keeps_time)
    shifted = map(_shift_text, templates.astype("str"), seconds.tolist(), strict=True)
    texts = pd.Series(shifted, dtype="str")
    return pd.to_datetime(texts).dt.date if types.infer_dtype(column) == "date" else texts


def format_categories(
    labels: list[str], codes: np.ndarray, column: pd.Series, tokenize: Callable[[str], object]
) -> pd.Series:
    """`labels[codes]` as cells of `column`. Spellings with the same token are one category."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = pd.Series(column.cat.categories)
        known = {tokenize(str(category)): category for category in categories}
        added = format_categories(labels, np.arange(len(labels)), categories, tokenize)
        pairs = zip(labels, added, strict=True)
        return _take_values([known.get(tokenize(label), cell) for label, cell in pairs], codes)
    cell_type, values = _get_cell_type(column), pd.Series(labels, dtype="str")
    if cell_type == "text":
        return _take_values(
            _spell_labels(labels, _count_texts(_sample_cells(column)), tokenize), codes
        )
    if values.str.lower().isin(["true", "false"]).all():
        return _take_values(values.str.lower() == "true", codes)
    numbers = pd.to_numeric(values, errors="coerce")
    are_numbers = cell_type == "number" and numbers.notna().all()
    return _take_values(numbers if are_numbers else values, codes)


def _take_values(values: Iterable[object], codes: np.ndarray) -> pd.Series:
    return pd.Series(values).take(codes).reset_index(drop=True)


def _get_cell_type(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _get_cell_type(pd.Series(column.cat.categories))
    kind = types.infer_dtype(column.array)
    return "text" if kind in ("string", "mixed") else "boolean" if kind == "boolean" else "number"


def _sample_cells(column: pd.Series) -> pa.Array:
    is_text = isinstance(column.dtype, pd.StringDtype)
    present = pa.array((column if is_text else column.dropna().astype("str")).array).drop_null()
    return present[:: len(present) // _SAMPLE_SIZE + 1]


def _count_texts(texts: pa.Array) -> Counter[str]:
    counts = pc.value_counts(texts)
    return Counter(dict(zip(*(field.to_pylist() for field in counts.flatten()), strict=True)))


def _infer_padding(texts: Counter[str]) -> Callable[[str], str]:
    """A function that adds the examples' white space: to their fixed width, or the most frequent."""
    examples = {text: count for text, count in texts.items() if text.strip()}
    margins: Counter[tuple[str, str]] = Counter()
    for text, count in examples.items():
        prefix, _, suffix = text.partition(text.strip())
        margins[prefix, suffix] += count
    if len(margins) > 1 and len(widths := set(map(len, examples))) == 1:
        width, left_margins = widths.pop(), {prefix for prefix, _ in margins}
        if len(left_margins) > 1:
            return lambda text: text.rjust(width)
        return lambda text: (min(left_margins) + text).ljust(width)
    prefix, suffix = max(margins, key=margins.__getitem__, default=("", ""))
    return lambda text: prefix + text + suffix


def _format_like(numbers: np.ndarray, examples: dict[re.Match[str], int]) -> pd.Series:
    """`numbers` in the format of `examples`, which have these counts. No digit is dropped."""
    has_plus = {match["sign"] for match in examples} - {"-"} == {"+"}
    positional = {match: count for match, count in examples.items() if not match["exponent"]}
    if examples and not positional:
        digit_count = min(len(match["fraction"]) for match in examples)
        marker = next(iter(examples))["exponent"][0]
        texts = (
            np.format_float_scientific(n, min_digits=digit_count, sign=has_plus) for n in numbers
        )
        return pd.Series([text.replace("e", marker) for text in texts], dtype="str")
    texts = _add_decimals(_format_shortest(numbers + 0.0), positional)
    integer_parts = {match["integer"] for match in positional}
    if "" in integer_parts:  # as in .5
        texts = texts.str.replace(r"^(-?)0\.", r"\1.", regex=True)
    elif any(re.match(r"0\d", part) for part in integer_parts):
        width = min(map(len, integer_parts))
        texts = texts.str.replace(r"\d+", lambda digits: digits[0].zfill(width), 1, regex=True)
    texts = texts.where(numbers < 0, "+" + texts) if has_plus else texts
    if len(positional) < len(examples):  # extreme numbers have an exponent, as in Python
        rows = np.flatnonzero((np.abs(numbers) >= 1e16) | (np.abs(numbers) < 1e-4) & (numbers != 0))
        if len(rows):
            texts = cells.replace_cells(texts, rows, pd.Series(map(repr, numbers[rows].tolist())))
    return texts


def _format_shortest(numbers: np.ndarray) -> pa.Array:
    """The fewest digits that identify each number, without an exponent."""
    texts = pc.cast(numbers, pa.string())
    if not (has_exponent := pc.match_substring(texts, "e")).true_count:
        return texts
    extremes = numbers[has_exponent.to_numpy(False)]
    return pc.replace_with_mask(
        texts, has_exponent, [np.format_float_positional(n, trim="-") for n in extremes]
    )


def _add_decimals(texts: pa.Array, examples: dict[re.Match[str], int]) -> pd.Series:
    """Append zeros, up to the decimals that `examples` mostly show where as many are needed."""
    pairs = Counter[tuple[int, int]]()
    for match, count in examples.items():
        pairs[len(match["fraction"].rstrip("0")), len(match["fraction"])] += count
    shown = dict(pair for pair, _ in reversed(pairs.most_common()))
    min_decimals = min((count for _, count in pairs), default=0)
    points = pc.find_substring(texts, ".").to_numpy()
    needed = np.where(points < 0, 0, pc.binary_length(texts).to_numpy() - points - 1)
    zeros = ["0" * (shown.get(k, min_decimals) - k) for k in range(needed.max(initial=0) + 1)]
    suffixes = pc.take(["." + zeros[0] if zeros[0] else "", *zeros[1:]], needed)
    return pd.Series(pc.binary_join_element_wise(texts, suffixes, ""), dtype="str")


def _spell_labels(
    labels: list[str], texts: Counter[str], tokenize: Callable[[str], object]
) -> list[str]:
    """Each label's most frequent spelling among `texts`, else the label in their case and padding."""
    ranked = [text for text, _ in texts.most_common()]
    spellings = {tokenize(text): text for text in reversed(ranked)}
    joined, add_padding = "".join(ranked), _infer_padding(texts)
    convert_case = str.upper if joined.isupper() else str.lower if joined.islower() else str
    if all(spellings.get(tokenize(label), label).strip() == label for label in labels):
        convert_case = str  # the column has no case convention
    return [spellings.get(tokenize(label)) or add_padding(convert_case(label)) for label in labels]


def _find_date_template(column: pd.Series) -> object:
    """A cell whose zone and layout a missing one can copy."""
    is_present = ~np.isnan(cells.parse_numbers(column, dates=True)[0])
    if is_present.any():
        return column.iloc[is_present.argmax()]
    return pd.Timestamp(0, tz=column.dt.tz) if cells.has_date_dtype(column) else "1970-01-01"


def _shift_timestamps(
    timestamps: pd.Series, seconds: np.ndarray, keeps_time: np.ndarray
) -> pd.Series:
    dtype, shifts = timestamps.dtype, pd.Series(pd.to_timedelta(seconds, unit="s"))
    timestamps = pa.array(timestamps).to_pandas()  # Arrow's dtypes can't skip an ambiguous time
    shifted = timestamps + shifts
    if (zone := timestamps.dt.tz) is not None:  # daylight saving must not shift the local time
        local = timestamps.dt.tz_localize(None) + shifts
        local = local.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        shifted = local.where(keeps_time & local.notna(), shifted)
    return shifted.astype(dtype)


def _shift_text(text: str, seconds: int) -> str:
    prefix, local, suffix = _TIMESTAMP.findall(text)[0]
    shifted = datetime.fromisoformat(local) + timedelta(seconds=seconds)
    formatted = shifted.isoformat(local[10:11] or " ")
    fits_layout = datetime.fromisoformat(formatted[: len(local)]) == shifted
    return prefix + (formatted[: len(local)] if fits_layout else formatted) + suffix
