"""Run a function of rows on one block at a time, so that its tensors stay in the processor's cache."""

from collections.abc import Callable

import tensorflow as tf

from keras_fairpre.runtime.raw_columns import count_block_rows

type Graph = Callable[[tf.Tensor], tf.Tensor]


def map_blocks(graph: Graph, inputs: tf.Tensor) -> tf.Tensor:
    """`graph(inputs)`, for a matrix. Blocks have equal lengths, so the last may repeat a row."""
    row_count, max_rows = tf.shape(inputs)[0], count_block_rows(inputs.shape[1])
    block_count = tf.maximum((row_count + max_rows - 1) // max_rows, 1)
    length = (row_count + block_count - 1) // block_count

    @tf.autograph.experimental.do_not_convert
    def run_block(index: tf.Tensor) -> tf.Tensor:
        return graph(
            tf.gather(inputs, tf.minimum(index * length + tf.range(length), row_count - 1))
        )

    blocks = tf.map_fn(run_block, tf.range(block_count), fn_output_signature=inputs.dtype)
    return tf.reshape(blocks, [-1, blocks.shape[2]])[:row_count]
