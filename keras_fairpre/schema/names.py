"""Match a table's column names to the ones that settings or a converter know."""

import re
from collections import Counter
from collections.abc import Container, Iterable

import pandas as pd

from keras_fairpre.errors import InputError, describe_missing_header
from keras_fairpre.schema.cells import compute_token
from keras_fairpre.schema.frames import to_pandas


def normalize_column_names(table: pd.DataFrame, known: Iterable[str] = ()) -> pd.DataFrame:
    """Convert column names to text, and match them to the `known` names.

    Args:
        table: A pandas or Arrow table. Duplicate column names raise an `InputError`.
        known: Expected names. A column that differs from exactly one absent name, only in case
            or padding, is renamed to it.

    Returns:
        A DataFrame of the same cells.
    """
    table = to_pandas(table)
    names = [str(name) for name in table.columns]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"Two columns are named {duplicates[0]!r}; rename one.{describe_missing_header(duplicates)}"
        )
    known = set(known)
    if absent := known - set(names):
        expected = Counter(map(compute_token, absent))
        received = Counter(compute_token(name) for name in names if name not in known)
        tokens = {compute_token(name): name for name in absent}
        matches = {t: name for t, name in tokens.items() if expected[t] == received[t] == 1}
        names = [n if n in known else matches.get(compute_token(n), n) for n in names]
    return table.set_axis(pd.Index(names), axis=1)


def list_index_columns(table: pd.DataFrame, known: Container[str]) -> list[str]:
    """The columns of row numbers that pandas or R wrote without a name, unless they are `known`."""
    names = (n for n in table.columns if re.fullmatch(r"Unnamed: 0|__index_level_0__", n))
    return [
        n
        for n in names
        if n not in known and table[n].astype("str").str.isdecimal().all() and table[n].is_unique
    ]
