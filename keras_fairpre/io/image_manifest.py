"""A directory of images, with a table that lists them."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

import pandas as pd
from PIL import Image

from keras_fairpre.errors import InputError, require_columns
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.io.output import StrPath
from keras_fairpre.io.ownership import compute_checksum
from keras_fairpre.io.reading import read_table
from keras_fairpre.schema import normalize_column_names
from keras_fairpre.settings import IMAGE_KEY

_MIN_NAME_DIGITS = 6
_DETECTION_ROWS = 20  # searched for a file name, since the first files may be missing
_DETECTION_CHARACTERS = 200  # free text could exceed the file system's limit for a name


class ImageManifest:
    """A table of images. `names` holds each row's file, relative to the image directory.

    Args:
        source: A table file, or a directory, of which every image is listed.
        directory: The image directory of a table file. Defaults to the file's parent.
        column: The column of file names. Defaults to the first that names an existing file.
        options: How to read the table file.
    """

    def __init__(
        self,
        source: StrPath,
        directory: StrPath | None = None,
        column: str | None = None,
        options: ReadOptions = ReadOptions(),
    ) -> None:
        self.source = source = Path(source)
        if source.is_dir():
            self.directory, self.table = source, pd.DataFrame({IMAGE_KEY: _list_images(source)})
        else:
            self.directory = source.parent if directory is None else Path(directory)
            table = read_table(source, replace(options, parses_dates=False))
            self.table = normalize_column_names(table, filter(None, [column]))
        if not self.directory.is_dir():
            raise InputError(f"`images` must be a directory. Received: {str(self.directory)!r}")
        if self.table.empty:
            raise InputError(f"{str(source)!r} lists no images.")
        self.column = column or self._detect_file_column()
        require_columns([self.column], self.table.columns, "named in `image_column`")
        self.names = [self._validate_name(cell) for cell in self.table[self.column]]

    def to_frame(self) -> pd.DataFrame:
        """Return the table with the file paths in its column "image"."""
        paths = [str(self.directory / name) for name in self.names]
        return self.table.drop(columns=self.column).assign(**{IMAGE_KEY: paths})

    def get_output_names(self) -> list[str]:
        """Return the converted files' names, in output order. JPEG would undo a conversion."""
        width = max(_MIN_NAME_DIGITS, len(str(len(self.names))))
        return [f"{number:0{width}}.png" for number in range(1, len(self.names) + 1)]

    def compute_output_order(self) -> list[int]:
        """Return row indices in output order: a table's own order, or a directory's by checksum.

        Sorted paths would keep each group together, and a recipient could guess a path's hash.
        """
        indices = list(range(len(self.names)))
        if self.source.is_dir():
            checksums = [
                compute_checksum((self.directory / name).read_bytes()) for name in self.names
            ]
            indices.sort(key=lambda index: checksums[index])
        return indices

    def _detect_file_column(self) -> str:
        for name, column in self.table.head(_DETECTION_ROWS).items():
            cells = column.dropna().astype("str").str[:_DETECTION_CHARACTERS]
            if any((self.directory / _parse_path(cell)).is_file() for cell in cells):
                return str(name)
        raise InputError(
            f"No column names files in {str(self.directory)!r}; check `images`, or set `image_column`."
        )

    def _validate_name(self, cell: object) -> PurePosixPath:
        if pd.isna(cell):
            raise InputError(
                f"Column {self.column!r} has a blank cell; name a file, or remove the row."
            )
        name, root = _parse_path(str(cell)), self.directory.absolute().as_posix()
        if name.is_absolute() and name.is_relative_to(root):
            name = name.relative_to(root)
        if name.is_absolute() or ".." in name.parts or not name.name:
            raise InputError(
                f"{cell!r} is not inside {str(self.directory)!r}; set `images` to a directory that "
                "contains all the files, and use paths relative to it."
            )
        return name


def _parse_path(cell: str) -> PurePosixPath:
    return PurePosixPath(cell.strip().replace("\\", "/"))


def _list_images(directory: Path) -> list[str]:
    formats = Image.registered_extensions()
    files = [file.relative_to(directory) for file in sorted(directory.rglob("*")) if file.is_file()]
    readable = [file for file in files if formats.get(file.suffix.lower()) in Image.OPEN]
    return [file.as_posix() for file in readable if not file.name.startswith(".")]
