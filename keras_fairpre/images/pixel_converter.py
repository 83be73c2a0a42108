"""The converter of images: a smooth field of gains and offsets, applied to the pixels."""

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.components import BatchConverter
from keras_fairpre.training.constraints import Sample

_HEADROOM = 0.98  # so that new images seldom exceed the budget


class PixelConverter(BatchConverter):
    """Starts as the identity. A smooth field can't carry a code in single pixels.

    Args:
        group_encoding: The sensitive columns that it reads.
        body: Maps an image and its encoded group to features on a grid of any size.
        max_change: For any pixel, since a budget on the mean alone is spent on a few spots.
        chroma_scale: How readily colour changes, relative to brightness.
    """

    def __init__(
        self,
        group_encoding: LevelEncoding,
        body: keras.Model,
        max_change: float,
        chroma_scale: float,
    ) -> None:
        super().__init__()
        self.group_encoding, self._max_change = group_encoding, np.floor(255 * max_change) / 255
        height, width, channel_count = body.inputs[0].shape[1:]
        grid_height, grid_width = body.outputs[0].shape[1:3]
        head = keras.layers.Conv2D(2 * channel_count, 1, kernel_initializer="zeros")
        self.network = keras.Model(body.inputs, head(body.outputs[0]), name="network")
        mixing = chroma_scale * np.eye(channel_count) + (1 - chroma_scale) / channel_count
        self._vertical = _compute_interpolation(grid_height, height)
        self._horizontal = np.kron(_compute_interpolation(grid_width, width).T, mixing).astype(
            "float32"
        )
        self.allowance = self.add_state(
            "allowance", [], 1.0
        )  # scales every change to the goal and the budget

    def sample(self, batch: Batch, training: bool) -> Sample:
        """The images as recipients get them, from 0 to 1. The gradient passes the rounding."""
        old = tf.cast(batch["image"], "float32") / 255
        new = self._apply_field(old, batch["groups"], training)
        rounded = new + tf.stop_gradient(tf.round(255 * new) / 255 - new)
        change = tf.reduce_mean(tf.abs(new - old))[None]
        return Sample(rounded, change, original=old, subgroups=batch["subgroup"])

    def convert(self, images: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
        """Convert uint8 `images`, [rows, height, width, channels], of these canonical `groups`."""
        new = self._apply_field(tf.cast(images, "float32") / 255, groups, False)
        return tf.cast(tf.round(255 * new), "uint8")

    def convert_columns(self, images: tf.Tensor, *groups: tf.Tensor) -> tf.Tensor:
        """`convert`, with each sensitive column's canonical values apart, of shape [rows]."""
        matrix = tf.stack(groups, 1) if groups else tf.zeros([tf.shape(images)[0], 1], "float64")
        return self.convert(images, matrix)

    def enforce_limit(self, change: float, limit: float) -> float:
        """Scale a measured mean `change` down to `limit`, and return the factor."""
        factor = min(1.0, _HEADROOM * limit / max(change, 1e-9))
        self.allowance.assign(self.allowance * factor)
        return factor

    def reset_limits(self) -> None:
        self.allowance.assign(1.0)

    def _apply_field(self, old: tf.Tensor, groups: tf.Tensor, training: bool) -> tf.Tensor:
        # The constant stands in for the group of a blind converter.
        group = tf.concat([self.group_encoding.encode(groups), tf.ones([tf.shape(old)[0], 1])], 1)
        fields = tf.split(self.network([old, group], training=training), 2, 3)
        gain, offset = (self._upsample(field, old.shape[1:]) for field in fields)
        limit = float(self._max_change)
        change = limit * self.allowance * tf.tanh(gain * (4 * old - 2) + offset)
        change = tf.minimum(tf.maximum(change, -limit), limit)  # the allowance may be above 1
        return tf.minimum(tf.maximum(old + change, 0), 1)

    def _upsample(self, field: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
        """Bilinear, as two matrix products: several times as fast as `tf.image.resize`."""
        wide = tf.reshape(field, [-1, len(self._horizontal)]) @ self._horizontal
        wide = tf.reshape(wide, [-1, self._vertical.shape[1], wide.shape[1]])
        return tf.reshape(tf.matmul(self._vertical, wide), [-1, *shape])


def _compute_interpolation(coarse: int, fine: int) -> np.ndarray:
    """The weights of linear interpolation between pixel centres, of shape [fine, coarse]."""
    positions = ((np.arange(fine) + 0.5) * coarse / fine - 0.5).clip(0, coarse - 1)
    return np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(coarse))).astype("float32")
