"""A fitted converter as a layer of a user's functional model."""

from collections.abc import Mapping, MutableMapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.training.stored_model import StoredModel


@keras.saving.register_keras_serializable("keras_fairpre")
class ConverterLayer(keras.layers.Layer):
    """Calls and stores `converter`, whose weights and metrics the outer model must not see."""

    def __init__(self, converter: StoredModel, name: str | None = None) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self._get_converter, self._convert_input_args = lambda: converter, False
        self.built, self.supports_jit = True, False

    @tf.autograph.experimental.do_not_convert
    def call(
        self, columns: Mapping[str, tf.Tensor], training: bool = False
    ) -> dict[str, tf.Tensor]:
        return self._get_converter().call(columns, training)

    def compute_output_spec(
        self, columns: Mapping[str, keras.KerasTensor], training: bool = False
    ) -> dict[str, keras.KerasTensor]:
        """Without a call, since Keras loads the weights only after it has rebuilt the outer model."""
        names = self._get_converter().select_output_names(list(columns))
        return {name: keras.KerasTensor(columns[name].shape, columns[name].dtype) for name in names}

    def get_config(self) -> dict[str, Any]:
        converter = keras.saving.serialize_keras_object(self._get_converter())
        return {"name": self.name, "converter": converter}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["converter"]), config["name"])

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        self._get_converter().save_own_variables(store)

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        self._get_converter().load_own_variables(store)
