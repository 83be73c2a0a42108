"""The batches that the training step reads.

A batch holds the converter's `inputs`, and for each row its `subgroup`, a random `key`, its
observed `label`, the `teacher`'s estimate of that, and the nearest `fair` estimate.
"""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.errors import InputError
from keras_fairpre.schema import (
    EncodedTable,
    NumberColumn,
    Schema,
    generate_salts,
    mix_bits,
    resample_by_weight,
)
from keras_fairpre.settings.criteria import Criterion

_LABEL_DRAW_COUNT = 32
_POOL_FACTOR = 16  # resolves a weight to a sixteenth of the mean

type Batch = Mapping[str, tf.Tensor]
type Arrays = dict[str, np.ndarray]  # all rows, under a batch's keys


def standardize_labels(schema: Schema, labels: np.ndarray) -> np.ndarray:
    """Labels, or estimates of them, on the scale that the networks learn."""
    if isinstance(target := schema.target, NumberColumn):
        labels = (labels - target.mean) / target.scale
    return labels.astype("float32")


def encode_labels(rows: EncodedTable) -> np.ndarray:
    """The observed labels as the networks learn them, of shape [rows, outputs]."""
    labels, class_count = rows.labels, rows.schema.class_count
    if class_count:
        labels = np.eye(class_count)[labels][:, int(class_count == 2) :]
    return standardize_labels(rows.schema, labels.reshape(len(rows), -1))


def build_arrays(rows: EncodedTable, criterion: Criterion, **estimates: np.ndarray) -> Arrays:
    """The arrays of `rows`. The `estimates` "teacher" and "fair" default to the observed label."""
    return {
        "inputs": rows.to_matrix(),
        "subgroup": rows.get_subgroups(criterion).astype("int32"),
        "key": generate_salts(len(rows), 3),
        **dict.fromkeys(("label", "teacher", "fair"), encode_labels(rows)),
        **{name: standardize_labels(rows.schema, value) for name, value in estimates.items()},
    }


def draw_subgroups(rows: EncodedTable, criterion: Criterion, teacher: np.ndarray) -> np.ndarray:
    """Each row's subgroups under labels drawn from the `teacher`, of shape [rows, draws].

    A converter memorises which rows of a small group have which label. These labels carry no noise.
    """
    probabilities = np.c_[1 - teacher, teacher] if teacher.shape[1] == 1 else teacher
    offsets = np.random.default_rng(0).random((len(rows), 1))
    uniforms = (np.arange(_LABEL_DRAW_COUNT) + offsets) / _LABEL_DRAW_COUNT
    classes = sum(bound[:, None] < uniforms for bound in probabilities.cumsum(1).T[:-1])
    name, levels = rows.schema.target.name, range(1, rows.schema.class_count + 1)
    by_class = [rows.replace_values({name: level}).get_subgroups(criterion) for level in levels]
    return np.take_along_axis(np.column_stack(by_class), np.asarray(classes), 1).astype("int32")


def build_validation_dataset(
    rows: EncodedTable, criterion: Criterion, batch_size: int, **extra_arrays: np.ndarray
) -> tf.data.Dataset:
    """One pass over the rows that have a label, and over `extra_arrays` of the same length."""
    if not (has_label := rows.has_label).any():
        raise InputError(f"No row to evaluate has a known {rows.schema.target.name!r}.")
    indices = np.flatnonzero(has_label)[
        resample_by_weight(rows.weights[has_label], has_label.sum())
    ]
    arrays = build_arrays(rows[indices], criterion)
    arrays |= {name: values[indices] for name, values in extra_arrays.items()}
    return tf.data.Dataset.from_tensor_slices(arrays).batch(batch_size)


def build_training_dataset(
    arrays: Arrays,
    weights: np.ndarray | None,
    batch_size: int,
    seed: int,
    step: keras.Variable,
    block_size: int | None,
) -> tf.data.Dataset:
    """Infinite random batches, stacked `block_size` at a time unless that is None.

    Rows are drawn in proportion to `weights`. They depend on `step`, so a resumed run is exact.
    """
    tensors = {name: tf.constant(values) for name, values in arrays.items()}
    salts = generate_salts(batch_size, seed, 2)
    pool = np.arange(len(arrays["subgroup"]))
    if weights is not None:
        pool = resample_by_weight(weights, _POOL_FACTOR * len(weights))
    pool_rows = tf.constant(pool)

    def gather_batch(steps: tf.Tensor) -> Batch:
        hashes = mix_bits(mix_bits(steps)[..., None] ^ salts)
        rows = tf.gather(pool_rows, hashes % len(pool))
        batch = {name: tf.gather(values, rows) for name, values in tensors.items()}
        if arrays["subgroup"].ndim == 2:  # from `draw_subgroups`
            draws = mix_bits(hashes) % _LABEL_DRAW_COUNT
            batch["subgroup"] = tf.gather_nd(tensors["subgroup"], tf.stack([rows, draws], -1))
        return batch

    # `step` is read with the first batch, after a callback may have restored it.
    start = tf.data.Dataset.from_tensors(0).map(lambda _: tf.convert_to_tensor(step))
    steps = start.flat_map(tf.data.Dataset.counter)
    return (steps.batch(block_size, drop_remainder=True) if block_size else steps).map(gather_batch)


def validate_dataset(
    dataset: tf.data.Dataset, y: object, allow_weights: bool = False, allow_infinite: bool = False
) -> None:
    """Refuse a user's dataset that is infinite, has too many parts, or has its labels in `y`."""
    if y is not None:
        raise InputError("`y` must be None with a tf.data.Dataset; put the labels in its elements.")
    if not allow_infinite and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset `x` is infinite; remove repeat(), or limit it with take().")
    if isinstance(spec := dataset.element_spec, tuple) and len(spec) not in (2, 2 + allow_weights):
        raise InputError(
            "The elements of the dataset `x` must be x, (x, y) or, for tables, (x, y, weights). "
            f"Received: tuples of length {len(spec)}"
        )
