"""The paper's converter: an affine head for each number, a Gumbel-softmax head for each category."""

from functools import partial

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.layers.networks import copy_in_precision
from keras_fairpre.layers.noise import draw_gumbel
from keras_fairpre.schema import generate_salts
from keras_fairpre.tabular.column_converter import ColumnConverter, FrozenConverter
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.constraints import Sample


class AffineGumbel(ColumnConverter):
    """Its change is a distance: categorical hinge, or for numbers an error in standard deviations.

    Args:
        input_encoding, output_encoding: The columns that it reads, and those that it writes.
        network: Maps [rows, input_encoding.width] to [rows, output_encoding.width].
        distance: "absolute" or "squared".
        temperature: Of the Gumbel-softmax.
        keep_logit: Above 0, the heads add to the input, and a cell's own category starts this far ahead.
    """

    def __init__(
        self,
        input_encoding: LevelEncoding,
        output_encoding: LevelEncoding,
        network: keras.Model,
        distance: str,
        temperature: float,
        keep_logit: float,
    ) -> None:
        super().__init__(input_encoding, encoding := output_encoding, network)
        self._compute_distance = tf.square if distance == "squared" else tf.abs
        self._temperature, self.output_width = temperature, encoding.width
        self._keep_logit = keep_logit
        self._salts = generate_salts(encoding.level_count, 1, len(input_encoding.groups))
        names = [column.name for column in [*encoding.discrete, *encoding.numbers]]
        self._order = [names.index(column.name) for column in encoding.groups]

    def encode_unchanged(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.output_encoding.encode(inputs)

    def sample(self, batch: Batch, training: bool) -> Sample:
        encoding, inputs, values, distances = self.output_encoding, batch["inputs"], [], []
        logits, numbers = self._run_heads(inputs, self.network, training)
        if encoding.discrete:
            noisy = (logits + draw_gumbel(batch["key"], self._salts)) / self._temperature
            drawn = [tf.nn.softmax(part) for part in tf.split(noisy, encoding.sizes, 1)]
            current = tf.split(encoding.encode_one_hot(inputs), encoding.sizes, 1)
            hinges = map(keras.losses.categorical_hinge, current, drawn, strict=True)
            distances += [hinge[:, None] for hinge in hinges]
            values.append(tf.concat(drawn, 1) - encoding.shares.astype("float32"))
        if encoding.numbers:
            is_missing = tf.math.is_nan(encoding.gather_columns(inputs, encoding.numbers))
            values.append(tf.where(is_missing, 0.0, numbers))
            distances.append(self._compute_distance(values[-1] - encoding.standardize(inputs)))
        change = tf.gather(tf.reduce_mean(tf.concat(distances, 1), 0), self._order)
        return Sample(tf.concat(values, 1), change)

    def freeze(self) -> FrozenConverter:
        return partial(self._infer_moves, copy_in_precision(self.network, "float64"))

    def _infer_moves(
        self, network: keras.Model, inputs: tf.Tensor, uniforms: tf.Tensor
    ) -> tf.Tensor:
        encoding, kept = self.output_encoding, tf.constant(np.nan, "float64")
        logits, numbers = self._run_heads(inputs, network, False)
        values, probabilities = [], []
        if encoding.discrete:
            softmax = tf.concat([tf.nn.softmax(p) for p in tf.split(logits, encoding.sizes, 1)], 1)
            levels, _ = encoding.draw_levels(softmax, uniforms[:, : len(encoding.discrete)])
            codes = encoding.concat_levels([np.arange(len(c.shares)) for c in encoding.discrete])
            is_kept = tf.equal(levels, encoding.get_level_indices(inputs))
            values.append(tf.where(is_kept, kept, tf.gather(codes, levels)))
            probabilities.append(encoding.gather_levels(softmax, levels))
        if encoding.numbers:
            low, high, scale = np.transpose(
                [(c.low, c.high, 10.0**c.decimals) for c in encoding.numbers]
            )
            new = tf.minimum(tf.maximum(numbers * encoding.scales + encoding.means, low), high)
            # The divisor is just `scale`. As a constant it would be exported as an inexact product.
            new = tf.floor(new * scale + 0.5) / tf.maximum(scale, -tf.abs(new))
            old = encoding.gather_columns(inputs, encoding.numbers)
            # A missing number stays so. tf2onnx would turn >= into "not <", which NaN passes.
            values.append(tf.where(tf.abs(new - old) * scale > 0.5, new, kept))
            probabilities.append(tf.ones_like(new))
        order = [*self._order, *(len(self._order) + index for index in self._order)]
        return tf.gather(tf.concat([*values, *probabilities], 1), order, axis=1)

    def _run_heads(
        self, inputs: tf.Tensor, network: keras.Model, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The categories' logits, and the standardised numbers."""
        dtype, encoding = network.inputs[0].dtype, self.output_encoding
        outputs = network(self.input_encoding.encode(inputs, dtype), training=training)
        logits, numbers = outputs[:, : encoding.level_count], outputs[:, encoding.level_count :]
        if encoding.discrete:
            current = encoding.encode_one_hot(inputs, dtype)
            logits -= 1e4 * (1 - tf.maximum(current, encoding.destination_mask.astype(dtype)))
            logits += self._keep_logit * current
        if encoding.numbers and self._keep_logit:
            numbers += encoding.standardize(inputs, dtype)
        return logits, numbers
