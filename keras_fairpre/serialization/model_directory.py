"""A model directory: its index, and the files whose checksums the index holds."""

import json
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.io.output import StrPath
from keras_fairpre.io.ownership import MODEL_INDEX, compute_checksum
from keras_fairpre.schema import Schema
from keras_fairpre.serialization.check_result import CheckResult
from keras_fairpre.serialization.checksums import add_checksum, has_valid_checksum
from keras_fairpre.serialization.migrations import migrate_index
from keras_fairpre.serialization.versions import require_version
from keras_fairpre.settings import Settings

KERAS_FILE = "converter.keras"
GRAPH_FILES = {"features": "converter.onnx", "labels": "labels.onnx"}


class ConverterMetadata:
    """What a model directory or an export says about its converter.

    Args:
        path: Where it is stored.
        index: Its JSON, in the present format.

    Attributes:
        settings, schema, check, fingerprint: As on the converter that was saved.
    """

    def __init__(
        self, path: StrPath, index: dict[str, Any], settings_class: type[Settings]
    ) -> None:
        self.path, self.index = Path(path), index
        self.settings = settings_class.from_values(**index["settings"])
        self.schema = Schema.from_dict(index["schema"])
        self.check = CheckResult.from_dict(index["check"]) if index["check"] else None
        self.fingerprint: str = index["fingerprint"]
        self.format_version: int = index["format_version"]

    def require_check(self) -> None:
        """Refuse a converter that was stored from a checkpoint, as a release allowed."""
        if not self.check:
            raise InputError(
                f"{str(self.path)!r} was saved before its fit ended, so the limits and the check "
                f"don't cover it; load its {KERAS_FILE}, and finish the fit with `initial_epoch`."
            )


class ModelDirectory(ConverterMetadata):
    """A stored converter of the class's `kind`, read without TensorFlow.

    Args:
        path: The directory.
        index: The result of `read_index(path)`, if the caller has it.

    Attributes:
        graphs: The ONNX file of each branch that changes anything.
    """

    kind: ClassVar[str] = "table"
    settings_class: ClassVar[type[Settings]] = Settings

    def __init__(self, path: StrPath, index: dict[str, Any] | None = None) -> None:
        if (index := index or read_index(path))["kind"] != self.kind:
            raise InputError(
                f"{str(path)!r} holds a converter for {index['kind']}s, not {self.kind}s."
            )
        super().__init__(path, index, self.settings_class)
        self.graphs = {name: self.read_file(GRAPH_FILES[name]) for name in index["converts"]}

    @property
    def files(self) -> list[Path]:
        """The files that make up the converter."""
        return [self.path / name for name in (MODEL_INDEX, *self.index["files"])]

    @property
    def keras_file(self) -> Path:
        """The file of the whole training state, once its checksum is verified."""
        self.read_file(KERAS_FILE)
        return self.path / KERAS_FILE

    def read_file(self, name: str) -> bytes:
        """The content of one file, once its checksum is verified."""
        content = path.read_bytes() if (path := self.path / name).is_file() else b""
        if compute_checksum(content) != self.index["files"][name]:
            raise _create_damage_error(self.path, name)
        return content


def read_index(path: StrPath) -> dict[str, Any]:
    """A directory's index in the present format, if it is intact and of a known version."""
    if not (file := Path(path, MODEL_INDEX)).is_file():
        raise InputError(f"{str(path)!r} is not a model directory; give the one that a fit wrote.")
    try:
        index = json.loads(file.read_text("utf-8"))
        require_version(index["format_version"], repr(str(path)))
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise _create_damage_error(path, MODEL_INDEX) from error
    if not has_valid_checksum(index):
        raise _create_damage_error(path, MODEL_INDEX)
    return migrate_index(index)


def write_index(directory: Path, fields: dict[str, object]) -> None:
    """Complete a directory whose other files are written."""
    files = {path.name: compute_checksum(path.read_bytes()) for path in sorted(directory.iterdir())}
    (directory / MODEL_INDEX).write_text(
        json.dumps(add_checksum(fields | {"files": files})), "utf-8"
    )


def compute_table_checksum(table: pd.DataFrame, *arguments: object) -> str:
    """Identifies a run by its rows and `arguments`, so that an interrupted one can resume."""
    rows = pd.util.hash_pandas_object(table.astype("str"), index=False).to_numpy().tobytes()
    return compute_checksum(rows + repr((list(table.columns), arguments)).encode())


def _create_damage_error(path: StrPath, name: str) -> InputError:
    return InputError(
        f"The model directory {str(path)!r} is damaged: {name} is missing or altered; "
        "restore it, or fit again."
    )
