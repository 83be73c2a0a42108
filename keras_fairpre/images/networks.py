"""The networks for images. They read pixels from 0 to 1, channels last."""

import keras
import numpy as np
from keras import KerasTensor, layers

from keras_fairpre.errors import InputError
from keras_fairpre.images.spec import ImageConstants
from keras_fairpre.layers.networks import NetworkFactory


def build_resnet18(constants: ImageConstants, width: int, rng: np.random.Generator) -> keras.Model:
    """ResNet18 up to its pooled features, [rows, 8 * width]. The published one has width 64."""

    def convolve(
        x: KerasTensor, filters: int, size: int, stride: int, gain: str = "ones"
    ) -> KerasTensor:
        normalization = layers.BatchNormalization(momentum=0.9, gamma_initializer=gain)
        return normalization(_build_convolution(filters, size, stride, rng)(x))

    image, side = keras.Input(constants.image_shape), min(constants.image_shape[:2])
    x = layers.Rescaling(4.0, -2.0)(image)
    if side < constants.min_pooled_side:
        x = layers.ReLU()(convolve(x, width, 3, 1 + (side >= 16)))
    else:
        x = layers.ReLU()(layers.MaxPooling2D(3, 2, "same")(convolve(x, width, 7, 2)))
    for stage in range(4):
        for stride in (2 if stage else 1, 1):
            y = layers.ReLU()(convolve(x, width << stage, 3, stride))
            y = convolve(y, width << stage, 3, 1, gain="zeros")
            x = convolve(x, width << stage, 1, stride) if stride > 1 else x
            x = layers.ReLU()(x + y)
    return keras.Model(image, layers.GlobalAveragePooling2D()(x))


def build_unet(
    constants: ImageConstants, group_width: int, width: int, rng: np.random.Generator
) -> keras.Model:
    """From an image and its encoded group, [rows, group_width], to features on a coarser grid."""
    image, group = keras.Input(constants.image_shape), keras.Input((group_width,))

    def apply_block(x: KerasTensor, filters: int, size: int, stride: int) -> KerasTensor:
        x = _build_convolution(filters, size, stride, rng)(x)
        shift = layers.Dense(filters, kernel_initializer=_create_initializer(rng, 0.1))(group)
        return layers.ReLU()(x + layers.Reshape((1, 1, filters))(shift))

    patch = int(np.clip(min(constants.image_shape[:2]) // 8, 1, constants.max_patch_size))
    skips = [apply_block(layers.Rescaling(4.0, -2.0)(image), width, max(patch, 3), patch)]
    for factor in (2, 3, 4):
        skips.append(apply_block(skips[-1], factor * width, 3, 2))
    x = apply_block(skips.pop(), 4 * width, 3, 1)
    for skip in reversed(skips):
        x = layers.UpSampling2D()(_build_convolution(skip.shape[3], 1, 1, rng)(x))
        x = layers.Cropping2D([(0, x.shape[axis] - skip.shape[axis]) for axis in (1, 2)])(x)
        x = apply_block(x + skip, skip.shape[3], 3, 1)
    return keras.Model([image, group], x)


def build_patch_critic(
    constants: ImageConstants, width: int, rng: np.random.Generator
) -> keras.Model:
    """Features that tell converted images from real ones, without batch statistics to rely on."""
    image = keras.Input(constants.image_shape)
    x = layers.Rescaling(4.0, -2.0)(image)
    for factor in (1, 2, 4):
        x = layers.LeakyReLU(0.2)(_build_convolution(factor * width, 4, 2, rng)(x))
    return keras.Model(image, layers.GlobalAveragePooling2D()(x))


def copy_with_pooling(network: NetworkFactory, constants: ImageConstants) -> keras.Model:
    """A copy of a user's network, with any grid of features averaged."""
    image = keras.Input(constants.image_shape)
    x = network.apply_copy(image)
    return keras.Model(image, layers.GlobalAveragePooling2D()(x) if len(x.shape) == 4 else x)


def copy_with_group_input(
    network: NetworkFactory, constants: ImageConstants, group_width: int, rng: np.random.Generator
) -> keras.Model:
    """A copy of a user's network in place of the U-Net. The group is added as more channels."""
    image, group = keras.Input(constants.image_shape), keras.Input((group_width,))
    count = constants.group_channel_count
    channels = layers.Dense(count, kernel_initializer=_create_initializer(rng))(group)
    channels = layers.UpSampling2D(constants.image_shape[:2])(
        layers.Reshape((1, 1, count))(channels)
    )
    x = network.apply_copy(layers.Concatenate()([image, channels]))
    if len(x.shape) != 4:
        raise InputError(
            'The "converter" in `networks` must return [rows, height, width, features]. '
            f"Received: shape={x.shape}"
        )
    return keras.Model([image, group], x)


def add_logits(
    body: keras.Model,
    output_count: int,
    rng: np.random.Generator,
    name: str,
    appends_features: bool = False,
) -> keras.Model:
    """`body` under a dense head. With `appends_features`, its features follow the logits."""
    features = body.outputs[0]
    logits = layers.Dense(output_count, kernel_initializer=_create_initializer(rng))(features)
    outputs = layers.Concatenate()([logits, features]) if appends_features else logits
    return keras.Model(body.inputs[0], outputs, name=name)


def _build_convolution(
    filters: int, size: int, stride: int, rng: np.random.Generator
) -> keras.Layer:
    initializer = _create_initializer(rng)
    return layers.Conv2D(
        filters, size, stride, "same", use_bias=False, kernel_initializer=initializer
    )


def _create_initializer(rng: np.random.Generator, scale: float = 1.0) -> keras.Initializer:
    return keras.initializers.VarianceScaling(scale, seed=int(rng.integers(2**31)))
