"""An image converter, run from its model directory on ONNX Runtime."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.images.inputs import ImageInput, split_inputs
from keras_fairpre.images.pixels import ImageShape, stack_images, to_image
from keras_fairpre.images.settings import ImageSettings
from keras_fairpre.io.image_manifest import ImageManifest
from keras_fairpre.io.output import (
    Output,
    StrPath,
    require_distinct_paths,
    require_writable_path,
    stage_outputs,
)
from keras_fairpre.io.ownership import IMAGES_DIRECTORY, IMAGES_NOTE, IMAGES_TABLE
from keras_fairpre.io.writing import write_table
from keras_fairpre.runtime.onnx_session import create_session
from keras_fairpre.runtime.raw_columns import OUTPUT_PREFIX, decode_raw_values
from keras_fairpre.schema import Column, Schema, encode_table
from keras_fairpre.serialization.model_directory import ModelDirectory
from keras_fairpre.serialization.release_note import format_note
from keras_fairpre.settings import IMAGE_KEY

type ImageEngine = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of images and their groups

OUTPUT_NAME = OUTPUT_PREFIX + IMAGE_KEY
_BLOCK_PIXELS = 400_000
_CHUNK_FILES = 2048  # in memory at once


def get_input_columns(schema: Schema) -> Sequence[Column]:
    """The sensitive columns that an image converter reads."""
    return [] if schema.blind else schema.groups.columns


def select_engine(engine: ImageEngine, contract: str, labels: str | None) -> ImageEngine:
    """`engine`, or the identity for training images that the contract leaves as they are."""
    if labels not in (None, "convert", "keep"):
        raise InputError(f"`labels` must be 'convert' or 'keep'. Received: labels={labels!r}")
    return (lambda images, _: images) if (contract, labels) == ("decision", "convert") else engine


def convert_images(
    engine: ImageEngine, schema: Schema, shape: ImageShape, x: ImageInput
) -> np.ndarray:
    """Convert what a user passed. An array without a channel axis comes back without one."""
    columns = get_input_columns(schema)
    images, table = split_inputs(x, [column.name for column in columns])
    groups = encode_table(schema, table, columns).to_converter_input()
    converted = convert_in_blocks(engine, stack_images(images, shape), groups)
    return converted[..., 0] if getattr(images, "ndim", 0) == 3 and shape[2] == 1 else converted


def convert_in_blocks(engine: ImageEngine, images: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Run `engine` on a few images at a time."""
    converted, size = np.empty_like(images), 1 + _BLOCK_PIXELS // int(np.prod(images.shape[1:]))
    for block in (slice(start, start + size) for start in range(0, len(images), size)):
        converted[block] = engine(images[block], groups[block])
    return converted


def build_feed(schema: Schema, images: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    """An export's inputs, from images and their canonical `groups`."""
    columns = zip(get_input_columns(schema), groups.T, strict=False)
    return {IMAGE_KEY: images} | {c.name: decode_raw_values(c, values) for c, values in columns}


class SavedImageConverter(ModelDirectory):
    """Converts images with a model directory, without TensorFlow. It can be pickled."""

    kind = "image"
    settings_class = ImageSettings

    @property
    def image_shape(self) -> ImageShape:
        """The height, width and channels of converted images."""
        return tuple(self.index["image_shape"])

    @property
    def contract(self) -> str:
        """As on the `ImageConverter` that was saved."""
        return str(self.index["contract"])

    def convert(self, x: ImageInput, *, labels: str | None = None) -> np.ndarray:
        """As `ImageConverter.convert`, but only the images: labels need the `.keras` file."""
        engine = select_engine(self._engine, self.contract, labels)
        return convert_images(engine, self.schema, self.image_shape, x)

    def convert_files(
        self,
        manifest: ImageManifest,
        out: StrPath,
        *,
        labels: str | None = None,
        relabel: Callable[[pd.DataFrame], np.ndarray] | None = None,
        log: StrPath | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write a directory of converted PNG files, their table and the release note.

        Files are numbered, since their paths may show the group or the person.

        Args:
            manifest: The images. Of its table, only the target is kept.
            out: The directory.
            labels: "convert" for training images, or "keep". The decision-time contract needs it if
                the table holds the target.
            relabel: Converts the target of some rows.
            log: Maps each file to its source. Only the owner can read it.
            overwrite: Whether to replace earlier outputs.
        """
        require_distinct_paths(out, log)
        inputs = [manifest.source, manifest.directory, self.path]
        entries = [IMAGES_DIRECTORY, IMAGES_TABLE, IMAGES_NOTE]
        require_writable_path(out, overwrite, inputs, is_directory=True, entries=entries)
        table, outputs = (
            self.schema.align_column_names(manifest.to_frame()),
            [Output(out, overwrite)],
        )
        if log:
            require_writable_path(log, overwrite, [*inputs, *self.files, *table[IMAGE_KEY]])
            outputs.append(Output(log, overwrite, private=True))
        if self.contract == "decision" and labels is None and self.settings.target in table:
            raise InputError(
                "This converter changes only the images that a model scores; set `labels` to 'keep' "
                "for those, or to 'convert' for training images."
            )
        order, names = manifest.compute_output_order(), manifest.get_output_names()
        table, target, values = table.iloc[order], self.settings.target, []
        with stage_outputs(outputs) as (draft, *log_drafts), ThreadPoolExecutor() as executor:
            (directory := draft / IMAGES_DIRECTORY).mkdir(parents=True)
            for start in range(0, len(table), _CHUNK_FILES):
                rows = table[start : start + _CHUNK_FILES]
                paths = [directory / name for name in names[start : start + _CHUNK_FILES]]
                list(executor.map(_write_png, paths, self.convert(rows, labels=labels)))
                if relabel or target in table:
                    values += list(relabel(rows) if relabel else rows[target])
            columns = {manifest.column: names} | ({target: values} if values else {})
            write_table([pd.DataFrame(columns)], draft / IMAGES_TABLE)
            (draft / IMAGES_NOTE).write_text(format_note(self, relabel is not None), "utf-8")
            for log_draft in log_drafts:
                sources = [str(manifest.names[index]) for index in order]
                write_table([pd.DataFrame({"output": names, "source": sources})], log_draft)

    @cached_property
    def _engine(self) -> ImageEngine:
        self.require_check()
        session = create_session(self.graphs["features"], thread_count=0)
        return lambda images, groups: session.run(None, build_feed(self.schema, images, groups))[0]

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_engine"}


def _write_png(path: Path, pixels: np.ndarray) -> None:
    # `ownership` recognises converted images by this compression level, and no metadata.
    to_image(pixels).save(path, compress_level=1)
