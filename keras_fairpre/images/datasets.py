"""Collect what an image converter's `fit` is given into one array and one table."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice, starmap
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_fairpre.errors import InputError
from keras_fairpre.images.inputs import ImageInput, split_inputs
from keras_fairpre.images.pixels import Images, ImageShape, infer_shape, stack_images
from keras_fairpre.images.settings import ImageSettings
from keras_fairpre.io.sampling import sample_stream
from keras_fairpre.settings import IMAGE_KEY
from keras_fairpre.training.batches import validate_dataset

MAX_IMAGES = 100_000
MAX_BYTES = 1_500_000_000
_CHUNK_SIZE = 256


def load_training_images(
    x: ImageInput | tf.data.Dataset,
    y: ArrayLike | None,
    settings: ImageSettings,
    shape: ImageShape | None = None,
) -> tuple[np.ndarray, pd.DataFrame, int]:
    """Read images at one size, or a seeded sample if there are too many.

    Returns:
        uint8 images of `shape`, or of one that is inferred; their table; the number of all images.
    """
    names, is_stream = [*settings.sensitive, settings.target], isinstance(x, tf.data.Dataset)
    if is_stream:
        validate_dataset(x, y)
    chunks = (
        split_inputs(c, names, y, settings.target)
        for c in (_iterate_chunks(x, settings.target) if is_stream else [x])
    )
    images, table = first = next(chunks, ([], pd.DataFrame()))
    if len(images) == 0:
        raise InputError("`x` holds no images.")
    size = shape or infer_shape(images, settings.image_sides)

    def attach_images(images: Images, table: pd.DataFrame) -> pd.DataFrame:
        """A stream's images shrink before they are kept; files are decoded only if sampled."""
        images = list(stack_images(images, size) if is_stream else images)
        return table.assign(**{IMAGE_KEY: pd.Series(images, dtype=object)})

    tables = starmap(attach_images, chain([first], chunks))
    row_limit = min(MAX_IMAGES, MAX_BYTES // int(np.prod(size)))
    table, total = sample_stream(tables, settings.seed, row_limit)
    return stack_images(table.pop(IMAGE_KEY).tolist(), size), table, total


def collect_dataset(x: ImageInput | tf.data.Dataset, target: str = "(label)") -> ImageInput:
    """All of a dataset's elements as one dict of lists. Anything else is returned as it is."""
    if not isinstance(x, tf.data.Dataset):
        return x
    validate_dataset(x, None)
    return next(_iterate_chunks(x, target, 2**62), {})


def is_batched(dataset: tf.data.Dataset) -> bool:
    """Whether each element holds several images. One without images is refused."""
    inputs = spec[0] if isinstance(spec := dataset.element_spec, tuple) else spec
    if not isinstance(inputs, Mapping) or IMAGE_KEY not in inputs:
        raise InputError(
            f"A dataset's x must be a dict that holds {IMAGE_KEY!r}. Received: {inputs}"
        )
    shape = inputs[IMAGE_KEY].shape
    # Three axes are one image if the last can be its channels, and else a batch of grey ones.
    return bool(shape.rank in (1, 4) or (shape.rank == 3 and (shape[2] or 0) > 4))


def stack_rows(columns: Mapping[str, Any]) -> dict[str, Any]:
    """A dataset's values by name, with paths as text, and images of one size as one array."""
    images = [i.decode() if isinstance(i, bytes) else i for i in columns[IMAGE_KEY]]
    is_uniform = isinstance(images[0], np.ndarray) and len(set(map(np.shape, images))) == 1
    return {**columns, IMAGE_KEY: np.stack(images) if is_uniform else images}


def _iterate_chunks(
    dataset: tf.data.Dataset, target: str, chunk_size: int = _CHUNK_SIZE
) -> Iterator[ImageInput]:
    """The images and their other values, whether the dataset is batched or not."""
    has_labels = isinstance(dataset.element_spec, tuple)
    elements = (dataset.unbatch() if is_batched(dataset) else dataset).as_numpy_iterator()
    rows = (
        dict(element[0]) | {target: element[1]} if has_labels else element for element in elements
    )
    while chunk := list(islice(rows, chunk_size)):
        yield stack_rows({name: [row[name] for row in chunk] for name in chunk[0]})
