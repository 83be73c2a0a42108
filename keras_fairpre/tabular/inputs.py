"""Collect what `fit`, `evaluate` and `convert` are given into one DataFrame."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from keras_fairpre.errors import InputError
from keras_fairpre.io.sampling import sample_stream
from keras_fairpre.metrics.gaps import require_aligned_rows
from keras_fairpre.schema import normalize_column_names, parse_weights, to_pandas
from keras_fairpre.training.batches import validate_dataset

type TableInput = pd.DataFrame | Mapping[str, ArrayLike] | np.ndarray | tf.data.Dataset

WEIGHT_KEY = "(sample_weight)"  # carries `sample_weight` through sampling and splitting
_CHUNK_ROWS = 50_000


def load_table(
    x: TableInput, y: ArrayLike | None, target: str, seed: int
) -> tuple[pd.DataFrame, int]:
    """The rows, or a seeded sample if there are too many; and the number of all rows."""
    if not isinstance(x, tf.data.Dataset):
        return sample_stream([to_frame(x, y, target)], seed)
    validate_dataset(x, y, allow_weights=True)
    return sample_stream(iterate_frames(x, target), seed)


def to_frame(x: TableInput, y: ArrayLike | None = None, target: str = "") -> pd.DataFrame:
    """`x`, with `y` as its column `target`. A matrix's columns are named "0", "1", and so on."""
    if issparse(x):
        raise InputError("`x` must be dense, not a sparse matrix; call its toarray().")
    if not isinstance(x := to_pandas(x), pd.DataFrame | Mapping) and np.ndim(x) != 2:
        raise InputError(
            f"`x` must be a DataFrame, a dict of columns or a matrix. Received: {type(x).__name__}"
        )
    frame = normalize_column_names(pd.DataFrame(x))
    if y is None:
        return frame
    if target in frame.columns:
        raise InputError(f"`x` holds the target {target!r} and `y` is given too; pass only one.")
    require_aligned_rows(x if isinstance(x, pd.DataFrame) else frame.index, y)
    return frame.assign(**{target: y.array if isinstance(y, pd.Series) else np.ravel(y)})


def attach_weights(table: pd.DataFrame, weights: ArrayLike | None = None) -> pd.DataFrame:
    """`table`, with any `weights` as its column `WEIGHT_KEY`."""
    if weights is None:
        return table
    require_aligned_rows(table, weights)
    return table.assign(**{WEIGHT_KEY: parse_weights(weights, "`sample_weight`")})


def detach_weights(
    table: pd.DataFrame, weight_column: str | None
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The inverse of `attach_weights`."""
    if WEIGHT_KEY not in table:
        return table, None
    if weight_column is not None:
        raise InputError(
            f"Give `sample_weight` or `weight_column`, not both. Received: {weight_column=}"
        )
    return table.drop(columns=WEIGHT_KEY), table[WEIGHT_KEY].to_numpy(float)


def iterate_frames(dataset: tf.data.Dataset, target: str) -> Iterator[pd.DataFrame]:
    """The rows of a dataset, batched or not, a chunk at a time."""
    has_labels = isinstance(spec := dataset.element_spec, tuple)
    inputs = spec[0] if has_labels else spec
    is_batched = tf.nest.flatten(inputs)[0].shape.rank != (0 if isinstance(inputs, Mapping) else 1)
    for chunk in (dataset.rebatch if is_batched else dataset.batch)(
        _CHUNK_ROWS
    ).as_numpy_iterator():
        decoded = tf.nest.map_structure(decode_column, chunk)
        x, y, *weights = decoded if has_labels else (decoded, None)
        yield attach_weights(to_frame(x, y, target), *weights)


def decode_column(values: np.ndarray) -> np.ndarray:
    """A tensor's values, with text in place of bytes, and without a last axis of length 1."""
    values = values[:, 0] if values.shape[1:] == (1,) else values
    return np.vectorize(bytes.decode, [object])(values) if values.dtype == object else values
