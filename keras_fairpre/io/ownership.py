"""Recognise, by content, the files that this package wrote in an output directory."""

import csv
import hashlib
import json
import re
from pathlib import Path

MODEL_INDEX, ADJUSTER_INDEX, SWEEP_INDEX = "model.json", "adjuster.json", "sweep.json"
SWEEP_PAGE = "sweep.html"
IMAGES_DIRECTORY, IMAGES_TABLE, IMAGES_NOTE = "images", "labels.csv", "release.txt"
NOTE_TITLE = "Release note for data converted by keras_fairpre"

_PREFIX_BYTES = 512  # contains the signature of every kind of output
_SAVED_MODEL_METADATA = "1/assets.extra/keras_fairpre.json"
_SAVED_MODEL_FILES = (
    _SAVED_MODEL_METADATA,
    "1/assets.extra/tf_serving_warmup_requests",
    "1/saved_model.pb",
    "1/variables/variables.data-00000-of-00001",
    "1/variables/variables.index",
)
# Converted images have no metadata chunk, and the zlib header of the fastest compression level.
_CONVERTED_PNG = re.compile(rb"\x89PNG\r\n\x1a\n.{4}IHDR.{21}IDAT\x78\x01", re.DOTALL)


def find_own_files(directory: Path) -> set[Path]:
    """Return the files under `directory` that belong to an output of this package."""
    names = [*_find_model_files(directory), *_find_image_files(directory)]
    if _is_index(directory / ADJUSTER_INDEX, "parameters", "attributes"):
        names.append(ADJUSTER_INDEX)
    if _is_index(directory / SWEEP_INDEX, "identity", "original"):
        names += [SWEEP_INDEX, SWEEP_PAGE]
    if _is_index(directory / _SAVED_MODEL_METADATA):
        names += _SAVED_MODEL_FILES
    return {directory / name for name in names}


def compute_checksum(content: bytes) -> str:
    """Return the SHA-256 digest of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def read_note_fingerprint(path: Path) -> str | None:
    """Return the fingerprint in the release note at `path`, or None if it is not a release note."""
    match = re.match(rf"{NOTE_TITLE}\s+Fingerprint: (\w+)".encode(), read_prefix(path))
    return match[1].decode() if match else None


def read_prefix(path: Path) -> bytes:
    """Return the first `_PREFIX_BYTES` of `path`, or no bytes if it is not a file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_PREFIX_BYTES)


def _is_index(path: Path, *keys: str) -> bool:
    """Return whether `path` is a JSON object with `format_version` and `keys`."""
    try:
        index = json.loads(path.read_bytes())
    except OSError, ValueError:
        return False
    return isinstance(index, dict) and {"format_version", *keys} <= index.keys()


def _find_model_files(directory: Path) -> list[str]:
    if not _is_index(directory / MODEL_INDEX, "fingerprint", "checksum", "files"):
        return []
    names = [MODEL_INDEX]
    for name, checksum in json.loads((directory / MODEL_INDEX).read_bytes())["files"].items():
        path = directory / name
        if path.is_file() and compute_checksum(path.read_bytes()) == checksum:
            names.append(name)
    return names


def _find_image_files(directory: Path) -> list[str]:
    """A release note is distributed with the data, so it proves nothing about other files."""
    if read_note_fingerprint(directory / IMAGES_NOTE) is None:
        return []
    try:
        with (directory / IMAGES_TABLE).open(encoding="utf-8", newline="") as file:
            header, *rows = filter(None, csv.reader(file))
    except OSError, ValueError, csv.Error:
        return [IMAGES_NOTE]
    names = [f"{IMAGES_DIRECTORY}/{row[0]}" for row in rows if row[0].endswith(".png")]
    images = [name for name in names if _CONVERTED_PNG.match(read_prefix(directory / name))]
    deleted_count = sum(not (directory / name).exists() for name in names)
    is_own_table = images and len(header) <= 2 and len(images) + deleted_count == len(rows)
    return [IMAGES_NOTE, *images, *([IMAGES_TABLE] if is_own_table else [])]
