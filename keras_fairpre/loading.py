"""Load anything that this package saved."""

import zipfile
from importlib import import_module
from pathlib import Path

import keras_fairpre as kf
from keras_fairpre.errors import InputError
from keras_fairpre.io.output import ADJUSTER_INDEX, StrPath
from keras_fairpre.serialization.model_directory import read_index

type KerasConverter = kf.TabularConverter | kf.ImageConverter
type Loadable = KerasConverter | kf.SavedConverter | kf.SavedImageConverter | kf.BarycenterAdjuster
_MAX_CAUSE_LENGTH = 300  # Keras's messages quote the whole config


def load(path: StrPath) -> Loadable:
    """Load a converter or an adjuster. No code in the file is run.

    Args:
        path: A model directory, an adjuster's directory, or a `.keras` file.

    Returns:
        For a model directory, a `SavedConverter` or `SavedImageConverter`, which need no
        TensorFlow. For a `.keras` file, a `TabularConverter` or `ImageConverter`. Otherwise a
        `BarycenterAdjuster`.

    Raises:
        InputError: `path` is missing, damaged, or of a newer format version.
    """
    path = Path(path)
    if path.suffix == ".keras":
        return load_keras_file(path)
    if (path / ADJUSTER_INDEX).is_file():
        return kf.BarycenterAdjuster.load(path)
    index = read_index(path)
    return (kf.SavedImageConverter if index["kind"] == "image" else kf.SavedConverter)(path, index)


def load_keras_file(path: Path) -> KerasConverter:
    """Verify a `.keras` file's CRCs, and load it in safe mode."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{str(path)!r} is missing or is not a .keras file; check the path.")
    try:
        with zipfile.ZipFile(path) as archive:  # Keras seeks in the weights, which skips the CRC
            if member := archive.testzip():
                raise InputError(f"{str(path)!r} is damaged: {member} fails its CRC; restore it.")
        return import_module("keras").saving.load_model(path, safe_mode=True)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        cause = str(error).rpartition("Exception encountered: ")[2].split(". ")[0]
        raise InputError(f"Can't open {str(path)!r}: {cause[:_MAX_CAUSE_LENGTH]}.") from error
