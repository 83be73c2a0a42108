"""Dense networks, and copies of users' networks."""

from collections.abc import Callable
from functools import cache

import keras
import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.layers.noise import HashDropout

type UserNetwork = keras.Model | Callable[[int], keras.Model]


def build_dense(
    width: int, rng: np.random.Generator | None, activation: str | None = None
) -> keras.layers.Dense:
    """A dense layer with a seeded kernel. If `rng` is None, it starts by returning zeros."""
    seeded = rng and keras.initializers.GlorotUniform(seed=int(rng.integers(2**31)))
    return keras.layers.Dense(width, activation, kernel_initializer=seeded or "zeros")


def apply_mlp(
    x: keras.KerasTensor, width: int, layer_count: int, rng: np.random.Generator
) -> keras.KerasTensor:
    """Apply `layer_count` hidden layers. The result has shape [rows, width], if there is one."""
    for _ in range(layer_count):
        x = build_dense(width, rng, "silu")(x)
    return x


def apply_residual_blocks(
    x: keras.KerasTensor, width: int, block_count: int, dropout: float, rng: np.random.Generator
) -> keras.KerasTensor:
    """Apply the paper's residual blocks. The result has shape [rows, width]."""
    x = build_dense(width, rng)(x)
    for _ in range(block_count):
        y = keras.layers.ReLU()(keras.layers.BatchNormalization()(build_dense(width, rng)(x)))
        y = build_dense(width, rng)(HashDropout(dropout, seed=0)(y))
        x = keras.layers.ReLU()(x + keras.layers.BatchNormalization()(y))
    return x


class NetworkFactory:
    """A user's network, or their function from the input's last dimension to one.

    Attributes:
        template: The network, or the function's latest. It is never trained.
    """

    def __init__(self, network: UserNetwork) -> None:
        if not callable(network):
            raise InputError(
                f"`networks` must hold Keras models, or functions that make one. Received: {network!r}"
            )
        is_model = isinstance(network, keras.Model)
        self.template: keras.Model | None = network if is_model else None
        self._create = None if is_model else cache(network)  # so that a refit starts alike

    def apply_copy(self, x: keras.KerasTensor) -> keras.KerasTensor:
        """Apply a copy of the network, with any weights that it already has."""
        network = self.template = self._create(x.shape[-1]) if self._create else self.template
        assert network is not None
        copy = keras.models.clone_model(network)
        try:
            outputs = copy(x)
        except ValueError as error:
            raise InputError(
                f"The network {network.name!r} can't read inputs of shape {x.shape}; in `networks`, "
                "pass a function that makes it, given their last dimension."
            ) from error
        if network.built:
            copy.set_weights(network.get_weights())
        return outputs


def copy_in_precision(network: keras.Model, dtype: str) -> keras.Model:
    """A copy whose floats are all of `dtype`."""

    def replace_dtypes(config: object, key: str = "") -> object:
        if key == "dtype" and (isinstance(config, dict) or "float" in str(config)):
            return dtype
        if isinstance(config, dict):
            return {name: replace_dtypes(value, name) for name, value in config.items()}
        if isinstance(config, list | tuple):
            return type(config)(map(replace_dtypes, config))
        return config

    config = replace_dtypes(keras.saving.serialize_keras_object(network))
    copy = keras.saving.deserialize_keras_object(config)
    copy.set_weights(network.get_weights())
    return copy
