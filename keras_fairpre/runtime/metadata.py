"""Read a converter's description from a model directory, an ONNX export or a SavedModel."""

import json
from pathlib import Path

from keras_fairpre.errors import InputError
from keras_fairpre.io.output import MODEL_INDEX, StrPath
from keras_fairpre.runtime.raw_columns import METADATA_KEY
from keras_fairpre.serialization.migrations import migrate_index
from keras_fairpre.serialization.model_directory import ConverterMetadata, read_index
from keras_fairpre.serialization.versions import require_version
from keras_fairpre.settings import Settings


def read_metadata(path: StrPath) -> ConverterMetadata:
    """The metadata at `path`. Of an image converter's settings, it has those that tables share."""
    path = Path(path)
    index = read_index(path) if (path / MODEL_INDEX).is_file() else _read_export(path)
    shared = {k: v for k, v in index["settings"].items() if k in Settings.get_field_names()}
    return ConverterMetadata(path, index | {"settings": shared}, Settings)


def _read_export(path: Path) -> dict:
    import onnx  # noqa: PLC0415  (slow to import)
    from google.protobuf.message import DecodeError  # noqa: PLC0415

    try:
        if path.is_dir():  # the export's directory, or its version's
            text = max(path.glob(f"**/assets.extra/{METADATA_KEY}.json")).read_text("utf-8")
        else:
            properties = onnx.load_from_string(path.read_bytes()).metadata_props
            text = {item.key: item.value for item in properties}[METADATA_KEY]
        index = json.loads(text)
        require_version(index["format_version"], repr(str(path)))
        return migrate_index(index | {"schema": index["schema"]})  # an adjuster's has none
    except InputError:
        raise
    except (OSError, DecodeError, KeyError, ValueError) as error:
        raise InputError(
            f"{str(path)!r} is not a model directory or a converter's export; give what `fairpre "
            "fit` or `fairpre export` wrote."
        ) from error
