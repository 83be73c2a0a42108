"""Present a text file as UTF-8, which is what DuckDB reads."""

import codecs
import gzip
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

import webencodings

from keras_fairpre.errors import InputError, format_values

_SAMPLE_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class Utf8File:
    """A seekable stream of uncompressed UTF-8 bytes, and a path to the same text for DuckDB."""

    stream: IO[bytes] | gzip.GzipFile
    path: str


@contextmanager
def open_utf8(path: Path, encoding: str | None) -> Iterator[Utf8File]:
    """Open `path`, transcoding it if necessary. `encoding` defaults to the BOM's, else UTF-8.

    8-bit encodings are never guessed: detectors confuse them, and misread text without an error.
    """
    openers: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".zip": _open_member}
    opener = openers.get(path.suffix.lower(), open)
    with opener(path, "rb") as stream:
        encoding = encoding or webencodings.decode(stream.read(3), "utf-8")[1].name
        try:
            with opener(path, "rt", encoding=encoding, newline="") as text:
                sample = text.read(_SAMPLE_CHARACTERS)
        except LookupError:
            message = f"`encoding` must be a codec such as cp1252. Received: encoding={encoding!r}"
            raise InputError(message) from None
        if "\0" in sample[:4]:  # UTF-16 without a BOM, or UTF-32
            raise UnicodeError
        # DuckDB rejects mixed line endings, unless it may also drop what it can't parse.
        has_mixed_newlines = (
            0 < sample.count("\r\n") < max(sample.count("\n"), sample.count("\r") - 1)
        )
        is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        if is_utf8 and not has_mixed_newlines and opener is not _open_member:
            yield Utf8File(stream, str(path.resolve()))
            return
    newline = None if has_mixed_newlines else ""
    # An anonymous file, so that a killed process leaves no copy of the raw rows.
    with tempfile.TemporaryFile(buffering=0) as copy:
        with (
            opener(path, "rt", encoding=encoding, newline=newline) as text,
            open(copy.fileno(), "w", encoding="utf-8", newline="", closefd=False) as output,
        ):
            shutil.copyfileobj(text, output)
        # On Windows the file has a name, and the system deletes it when the process ends.
        yield Utf8File(copy, copy.name if isinstance(copy.name, str) else f"/dev/fd/{copy.name}")


def _open_member(path: Path, mode: str, **options: Any) -> IO[Any]:
    """Open the one file of a zip archive, apart from what macOS adds."""
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not re.search(r"/$|__MACOSX/|\.DS_Store$", n)]
        if len(names) != 1 or names[0].lower().endswith((".xlsx", ".parquet", ".feather")):
            raise InputError(
                f"{path.name!r} must hold one text file; unpack it. Received: {format_values(names)}"
            )
        if archive.getinfo(names[0]).flag_bits & 1:
            raise InputError(f"{path.name!r} is encrypted; unpack it.")
        member = archive.open(names[0])
    return TextIOWrapper(member, **options) if "t" in mode else member
