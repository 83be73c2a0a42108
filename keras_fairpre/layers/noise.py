"""Random numbers as a pure function of integer keys."""

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.schema import WORD_MASK, generate_salts, mix_bits


def draw_uniform(keys: tf.Tensor, salts: np.ndarray, dtype: str = "float32") -> tf.Tensor:
    """Numbers strictly between 0 and 1, of shape [keys, salts]."""
    words = mix_bits(keys[:, None] ^ salts)
    return (tf.cast(words // 512, dtype) + 0.5) / 2**23  # 23 bits, so float32 never rounds to 1


def draw_gumbel(keys: tf.Tensor, salts: np.ndarray) -> tf.Tensor:
    """Standard Gumbel noise, of shape [keys, salts]."""
    return -tf.math.log(-tf.math.log(draw_uniform(keys, salts)))


def generate_step_keys(seed: int, step: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    """Keys of shape [row_count], which differ at each step and on each replica."""
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    start = mix_bits((mix_bits(tf.cast(step, "int64")) + seed) & WORD_MASK)
    start += tf.cast(replica * row_count, "int64")
    return mix_bits((start + tf.range(tf.cast(row_count, "int64"))) & WORD_MASK)


@keras.saving.register_keras_serializable("keras_fairpre")
class HashDropout(keras.layers.Dropout):
    """Dropout for [rows, width]. XLA's own generator takes most of a training step on a CPU."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return inputs
        seed, step = tf.unstack(tf.cast(self.seed_generator.next(), "int64") & WORD_MASK)
        keys = generate_step_keys(seed, step, tf.shape(inputs)[0])
        is_kept = draw_uniform(keys, generate_salts(inputs.shape[1], 5)) > self.rate
        return inputs * tf.cast(is_kept, inputs.dtype) / (1 - self.rate)
