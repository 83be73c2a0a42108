"""Convert images that are tensors: in a SavedModel, a user's graph or a dataset."""

from collections.abc import Iterator, Mapping
from itertools import batched
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import tensorflow as tf

from keras_fairpre.errors import InputError, require_columns
from keras_fairpre.exporting.columns import read_tensor_column
from keras_fairpre.exporting.saved_model import Columns
from keras_fairpre.exporting.user_tensors import restore_shape, to_raw_column
from keras_fairpre.images.datasets import is_batched, stack_rows
from keras_fairpre.images.pixel_converter import PixelConverter
from keras_fairpre.images.saved_converter import get_input_columns
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.schema import Schema
from keras_fairpre.settings import IMAGE_KEY

if TYPE_CHECKING:
    from keras_fairpre.images.model import ImageConverter

_CHUNK_SIZE = 64


def serve_images(converter: PixelConverter, schema: Schema, inputs: Columns) -> tf.Tensor:
    """The converted images, for an export's raw `inputs`."""
    groups = [read_tensor_column(inputs[c.name], c, schema) for c in get_input_columns(schema)]
    return converter.convert_columns(inputs[IMAGE_KEY], *groups)


def convert_tensors(
    converter: PixelConverter, spec: ImageSpec, tensors: Mapping[str, tf.Tensor]
) -> Columns:
    """`serve_images`, for tensors as users have them: a single image too, and one without channels."""
    columns, shape = get_input_columns(spec.schema), spec.constants.image_shape
    require_columns([IMAGE_KEY, *(c.name for c in columns)], tensors, "the converter reads it")
    images, shapes = (
        tf.convert_to_tensor(tensors[IMAGE_KEY]),
        [shape, *[shape[:2]] * (shape[2] == 1)],
    )
    if images.dtype != tf.uint8 or not any(images.shape[-len(s) :] == s for s in shapes):
        raise InputError(
            f"{IMAGE_KEY!r} must hold uint8 images of shape {shape}; `convert` resizes others. "
            f"Received: dtype={images.dtype.name}, shape={images.shape}"
        )
    inputs = {c.name: to_raw_column(tensors[c.name], c) for c in columns}
    inputs[IMAGE_KEY] = tf.reshape(images, [-1, *shape])
    return {IMAGE_KEY: restore_shape(serve_images(converter, spec.schema, inputs), images)}


def convert_dataset(
    dataset: tf.data.Dataset, model: ImageConverter, labels: Literal["convert", "keep"] | None
) -> tf.data.Dataset:
    """Convert lazily, through `model.convert`, which also reads files and resizes images."""
    has_batches, target = is_batched(dataset), model.settings.target
    has_labels = isinstance(dataset.element_spec, tuple)
    elements = dataset.map(lambda x, y: {**x, target: y}) if has_labels else dataset
    specs = {n: elements.element_spec[n] for n in model.select_output_names(elements.element_spec)}
    specs[IMAGE_KEY] = tf.TensorSpec([None] * has_batches + [*model.image_shape], "uint8")

    def convert_columns(columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
        x = stack_rows(columns)
        if labels == "convert":
            x[IMAGE_KEY], y = model.convert(x, labels="convert")
            x[target] = np.reshape(y, np.shape(columns[target]))
        else:
            x[IMAGE_KEY] = model.convert(x, labels=labels)
        x[IMAGE_KEY] = np.reshape(x[IMAGE_KEY], (-1, *model.image_shape))
        return {name: np.asarray(x[name]) for name in specs}

    def generate_elements() -> Iterator[dict[str, np.ndarray]]:
        if has_batches:
            yield from map(convert_columns, elements.as_numpy_iterator())
            return
        for rows in batched(elements.as_numpy_iterator(), _CHUNK_SIZE, strict=False):
            columns = convert_columns({name: [row[name] for row in rows] for name in rows[0]})
            yield from ({n: v[index] for n, v in columns.items()} for index in range(len(rows)))

    converted = tf.data.Dataset.from_generator(generate_elements, output_signature=specs)
    if (length := dataset.cardinality()) != tf.data.UNKNOWN_CARDINALITY:
        converted = converted.apply(tf.data.experimental.assert_cardinality(length))
    if has_labels:
        return converted.map(lambda x: ({n: v for n, v in x.items() if n != target}, x[target]))
    return converted
