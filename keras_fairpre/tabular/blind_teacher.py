"""A network that estimates a row's class and subgroup from its features alone."""

from collections.abc import Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.layers.networks import apply_mlp
from keras_fairpre.schema import Column, EncodedTable, sample_systematically
from keras_fairpre.tabular.spec import TableSpec

_BATCH_SIZE, _PASS_COUNT, _STEP_BOUNDS = 256, 5, (100, 1500)
_LEARNING_RATE, _WEIGHT_DECAY = 1e-2, 0.3


class BlindTeacher:
    """A numeric label's two classes are its halves.

    Args:
        spec: Gives the columns, the subgroups, and any network for the role "label".
        layout: The columns of the canonical `inputs` that the methods take.
    """

    def __init__(self, spec: TableSpec, layout: Sequence[Column]) -> None:
        schema, constants, self._spec = spec.schema, spec.constants, spec
        features = [column for column in schema.features if column.name not in schema.unused_names]
        self.encoding = LevelEncoding(features, layout, constants)
        self._target = self.encoding.create_sibling([schema.target])
        self._class_count = count = schema.class_count or 2
        self.output_count = count if count > 2 else 1
        classes = (
            np.arange(count) if schema.class_count else schema.mask_positive_levels("high")[1:]
        )
        self._classes = np.vstack(
            [np.zeros((self._target.padding + 1, count)), np.eye(count)[1 * classes]]
        )
        rng = np.random.default_rng(spec.settings.seed)
        body = partial(
            apply_mlp,
            width=constants.hidden_width,
            layer_count=constants.hidden_layer_count,
            rng=rng,
        )
        widths = self.encoding.width, count + spec.subgroup_counts.size
        self.network = spec.build_network("label", widths, body, rng)

    def encode_classes(self, inputs: tf.Tensor) -> tf.Tensor:
        """[rows, classes]: one-hot, or zeros for a missing label."""
        return self._target.encode_one_hot(inputs, "float64") @ self._classes

    def decode(self, outputs: tf.Tensor) -> list[tf.Tensor]:
        """The network's outputs as the probabilities of the classes, and of the subgroups."""
        sizes = [self._class_count, self._spec.subgroup_counts.size]
        return [tf.nn.softmax(part) for part in tf.split(outputs, sizes, 1)]

    def fit(self, rows: EncodedTable, step_count: int | None) -> list[np.ndarray]:
        """Train on `rows`, with the layout `schema.columns`. Return `decode` for them, in float64."""
        settings, inputs = self._spec.settings, rows.to_matrix()
        features = self.encoding.encode(inputs)
        subgroups = rows.get_subgroups(settings.get_criterion())
        labels = tf.constant(np.c_[np.argmax(self.encode_classes(inputs), 1), subgroups])
        step_count = step_count or int(
            np.clip(_PASS_COUNT * len(rows) / _BATCH_SIZE, *_STEP_BOUNDS)
        )
        rate = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, step_count)
        optimizer = keras.optimizers.AdamW(rate, _WEIGHT_DECAY)
        optimizer.build(weights := self.network.trainable_weights)

        @tf.function(autograph=False)
        def run_step(indices: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                parts = self.decode(self.network(tf.gather(features, indices), training=True))
                targets = tf.unstack(tf.gather(labels, indices), axis=1)
                losses = map(
                    keras.losses.sparse_categorical_crossentropy, targets, parts, strict=True
                )
                loss = tf.reduce_mean(sum(losses))
            optimizer.apply(tape.gradient(loss, weights))

        order = sample_systematically(rows.weights, step_count * _BATCH_SIZE)
        for indices in (
            np.random.default_rng(settings.seed).permutation(order).reshape(step_count, -1)
        ):
            run_step(indices)
        return [np.asarray(part, float) for part in self.decode(self.network(features))]
