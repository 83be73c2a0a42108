"""A user's own Keras network, as the downstream model of images."""

import keras
import numpy as np
from keras import ops

from keras_fairpre.errors import InputError
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.layers.precision import use_float32
from keras_fairpre.schema import NumberColumn

_PROBE_IMAGES = 64
_MIN_PROBABILITY = 1e-6


@use_float32()
def wrap_deployed_network(network: object, spec: ImageSpec, images: np.ndarray) -> keras.Model:
    """`network`, unchanged, under layers that give the task's logits. uint8 `images` show what it returns."""
    if not isinstance(network, keras.Model):
        raise InputError(
            "For images, `downstream_model` must be a trained Keras model that reads pixels from 0 to 1. "
            f"Received: {network!r}"
        )
    try:
        sample = np.asarray(network(images[:_PROBE_IMAGES].astype("float32") / 255, training=False))
    except ValueError as error:
        raise InputError(
            f"`downstream_model` can't read images of shape {images.shape[1:]}; set `image_size` to its own."
        ) from error
    class_count, count = spec.schema.class_count, spec.task.output_count
    if (width := sample[0].size) not in (count, class_count):
        raise InputError(
            f"`downstream_model` must give {count} scores for an image. Received: {width}"
        )
    pixels = keras.Input(spec.constants.image_shape)
    outputs = keras.layers.Reshape((width,))(network(pixels, training=False))
    if class_count and sample.min() >= 0 and sample.max() <= 1:  # probabilities
        outputs = ops.concatenate([1 - outputs, outputs], 1) if width == 1 else outputs
        outputs = ops.log(outputs + _MIN_PROBABILITY)
    if class_count == 2 and outputs.shape[1] == 2:
        outputs = outputs[:, 1:] - outputs[:, :1]
    if isinstance(target := spec.schema.target, NumberColumn):
        outputs = (outputs - target.mean) / target.scale
    return keras.Model(pixels, outputs)
