"""The downstream model of images: a ResNet18 trained from scratch, with early stopping."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.images import networks
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.layers.precision import use_float32
from keras_fairpre.schema import EncodedTable
from keras_fairpre.training.batches import encode_labels
from keras_fairpre.training.tasks import Task

EPOCH_COUNT = 6
MIN_STEP_COUNT = 400
_BATCH_SIZE, _SCORING_BATCH_SIZE = 64, 128
_VALIDATION_SHARE, _MAX_VALIDATION_ROWS = 0.1, 2000
_VALIDATION_COUNT = 8  # over a run


@dataclass(frozen=True)
class Augmentation:
    """Random changes to training images. None mirrors them, which would alter text and digits."""

    shift: float = 0  # the longest roll of a batch, as a share of the shorter side
    noise: float = 0  # the standard deviation of a smooth field of brightness, from 0 to 1

    def apply(self, images: np.ndarray, rng: np.random.Generator) -> tf.Tensor:
        """Float pixels from 0 to 1, for a batch of uint8 `images`."""
        count, height, width, _ = images.shape
        if limit := round(self.shift * min(height, width)):
            images = np.roll(images, rng.integers(-limit, limit + 1, 2), (1, 2))
        pixels = tf.cast(images, "float32") / 255
        if self.noise:
            field = rng.normal(0, self.noise, (count, -(-height // 4), -(-width // 4), 1))
            pixels += tf.image.resize(field, (height, width))
        return pixels


def build_network(spec: ImageSpec, rng: np.random.Generator, width_factor: int = 1) -> keras.Model:
    """An untrained network that returns the task's logits, of half the upstream width by default."""
    body = networks.build_resnet18(spec.constants, spec.constants.width // 2 * width_factor, rng)
    return networks.add_logits(body, spec.task.output_count, rng, "teacher")


@use_float32()
def train_new_network(
    spec: ImageSpec, images: np.ndarray, rows: EncodedTable, seed: int
) -> keras.Model:
    """A network trained from scratch on uint8 `images`, with the labels of `rows`."""
    network = build_network(spec, rng := np.random.default_rng(seed))
    train_network(network, images, encode_labels(rows), spec.task, rng, EPOCH_COUNT)
    return network


def train_network(
    network: keras.Model,
    images: np.ndarray,
    labels: np.ndarray,
    task: Task,
    rng: np.random.Generator,
    epoch_count: int,
    augmentation: Augmentation = Augmentation(),
    learning_rate: float = 4e-3,
) -> None:
    """Train a network whose first outputs are logits, and keep its best weights on validation rows."""
    validation_count = int(min(_VALIDATION_SHARE * len(images) + 1, _MAX_VALIDATION_ROWS))
    validation, rows = np.split(rng.permutation(len(images)), [validation_count])
    step_count = int(epoch_count * max(len(rows) / _BATCH_SIZE, MIN_STEP_COUNT / EPOCH_COUNT))
    rate = keras.optimizers.schedules.CosineDecay(
        0.075 * learning_rate, step_count, warmup_target=learning_rate, warmup_steps=30
    )
    optimizer = keras.optimizers.Adam(rate, weight_decay=0.05)
    optimizer.build(network.trainable_weights)

    @tf.function(autograph=False)
    def run_step(pixels: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            outputs = network(pixels, training=True)
            loss = tf.reduce_mean(task.compute_loss(targets, outputs[:, : task.output_count]))
        optimizer.apply(tape.gradient(loss, network.trainable_weights))

    size = step_count * _BATCH_SIZE
    order = np.concatenate([rng.permutation(rows) for _ in range(-(-size // len(rows)))])[:size]
    compute_logits, best = create_scorer(network, task), (np.inf, network.get_weights())
    for batches in np.array_split(order.reshape(step_count, -1), _VALIDATION_COUNT):
        for batch in batches:
            run_step(augmentation.apply(images[batch], rng), labels[batch])
        loss = np.mean(task.compute_loss(labels[validation], compute_logits(images[validation])))
        if loss < best[0]:
            best = loss, network.get_weights()
    network.set_weights(best[1])


def create_scorer(network: keras.Model, task: Task) -> Callable[[np.ndarray], np.ndarray]:
    """A function from uint8 images to the network's logits, of shape [rows, outputs]."""

    @tf.function(autograph=False)
    def run_batch(pixels: tf.Tensor) -> tf.Tensor:
        return network(tf.cast(pixels, "float32") / 255, training=False)[:, : task.output_count]

    def compute_logits(images: np.ndarray) -> np.ndarray:
        starts = range(_SCORING_BATCH_SIZE, len(images), _SCORING_BATCH_SIZE)
        spec = tf.TensorSpec([None, *images.shape[1:]], "uint8")
        run = run_batch.get_concrete_function(spec)
        return np.vstack([run(tf.constant(batch)) for batch in np.split(images, starts)])

    return compute_logits
