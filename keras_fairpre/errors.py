"""Exceptions, warnings, and the parts of messages that several packages share.

A message names a setting in backticks; the command line prints those as flags.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from difflib import get_close_matches

_MAX_FAULTS = 20  # in one message


class InputError(ValueError):
    """The data or the settings are invalid. The message names the cause and the fix."""


class FitError(RuntimeError):
    """Training diverged or collapsed, so there is no converter."""


class GoalMissedWarning(UserWarning):
    """The converter is usable, but the downstream model misses a goal."""


def create_export_error(difference: str) -> RuntimeError:
    """Return the error for an export whose output differs from the converter's by `difference`."""
    return RuntimeError(
        f"The export differs from the converter {difference}, so it was not written. A custom "
        "network may use an operation that does not export."
    )


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Quote the first `max_count` of `values` for a one-line message, and count the others."""
    return join_texts([repr(value) for value in values], max_count)


def join_texts(texts: list[str], max_count: int) -> str:
    """Join the first `max_count` of `texts` with commas, and count the others."""
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def require_columns(required: Iterable[str], available: Iterable[str], role: str) -> None:
    """Raise `InputError`, with the closest names, if any `required` columns are not `available`."""
    names = dict.fromkeys(available)
    if not (missing := [name for name in dict.fromkeys(required) if name not in names]):
        return
    folded_names = {name.casefold(): name for name in names}
    matches = (get_close_matches(name.casefold(), folded_names, n=1) for name in missing[:8])
    hint = f"it has {format_values(names)}.{describe_missing_header(names)}"
    if close_names := [folded_names[match[0]] for match in matches if match]:
        hint = f"did you mean {format_values(close_names)}?"
    raise InputError(f"The table has no column {format_values(missing)} ({role}); {hint}")


def describe_missing_header(names: Iterable[str]) -> str:
    """A sentence to append to a message, if some of the column `names` look like a row's cells."""
    if not any(re.fullmatch(r"-?[\d.,]+", name) for name in names):
        return ""
    return " If the file's header is missing, add one, or list the names in `columns`."


@contextmanager
def collect_faults() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Yield a context that records an `InputError` and goes on. One error then names them all."""
    messages: list[str] = []

    @contextmanager
    def catch_fault() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            messages.extend(str(error).split("\n"))

    with catch_fault():
        yield catch_fault
    if (count := len(messages := list(dict.fromkeys(messages)))) > _MAX_FAULTS:
        messages[_MAX_FAULTS:] = [f"There are {count - _MAX_FAULTS} more faults."]
    if messages:
        raise InputError("\n".join(messages))
