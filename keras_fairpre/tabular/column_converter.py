"""What a converter of table columns must do."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.tabular.quantile_shift import QuantileShift
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.components import BatchConverter

type FrozenConverter = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class ColumnConverter(BatchConverter):
    """Rewrites the columns of `output_encoding`, given those of `input_encoding`.

    Attributes:
        output_width: The width of a sample's value.
        shift: Converts the input first. Training reads rows that it has shifted already.
    """

    output_width: int
    shift: QuantileShift | None = None

    def __init__(
        self, input_encoding: LevelEncoding, output_encoding: LevelEncoding, network: keras.Model
    ) -> None:
        super().__init__()
        self.input_encoding, self.output_encoding = input_encoding, output_encoding
        self.network = network

    @property
    def is_idle(self) -> bool:
        """Whether its network changes no cell, so that inference can leave it out."""
        return False

    def encode_unchanged(self, inputs: tf.Tensor) -> tf.Tensor:
        """The value of a sample in which every cell is kept: [rows, output_width]."""
        raise NotImplementedError

    def freeze(self) -> FrozenConverter:
        """A copy for inference, which holds no training state.

        It takes canonical values, and uniform numbers of shape [rows, 3 * groups]. It returns
        [rows, 2 * columns]: each new value, or NaN where the cell is kept, then its probability.
        """
        raise NotImplementedError

    def enforce_limits(self, inputs: np.ndarray, limits: Sequence[float]) -> None:
        """After training, make `limits` hold on `inputs`, if this kind of converter can."""

    def assemble_labels(self, batch: Batch, converted: tf.Tensor) -> tf.Tensor:
        """A label converter's sample as labels, of shape [rows, outputs]."""
        shift = converted - self.encode_unchanged(batch["inputs"])
        # A sample ends with the indicators of the last classes, or with the number.
        return batch["label"] + shift[:, -batch["label"].shape[1] :]
