"""Weight or flip training labels, so that a row's expected label is its fair score."""

from functools import partial

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.label_flips import compute_flips
from keras_fairpre.layers.networks import copy_in_precision
from keras_fairpre.metrics.fair_ranks import RankPlan
from keras_fairpre.tabular.blind_teacher import BlindTeacher
from keras_fairpre.tabular.column_converter import ColumnConverter, FrozenConverter
from keras_fairpre.tabular.spec import TableSpec
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.constraints import Sample
from keras_fairpre.training.rank_planner import CERTAIN_PROBABILITY, MIN_PROBABILITY

MAX_WEIGHT = 10.0
_WEIGHT_SCALE = 1e4  # four decimals, so that every runtime writes the same digits


class LabelTilt(ColumnConverter):
    """Reads a row's features and label, and never its group. It is fitted after any training.

    Attributes:
        scale: The largest weight, or the factor of each flip's probability. 0 changes nothing.
        damping: 1 if rows that nearly never have the favoured label lose their weight, else 0.
    """

    def __init__(self, spec: TableSpec) -> None:
        schema, teacher = spec.schema, BlindTeacher(spec, spec.schema.label_input_columns)
        inputs = teacher.encoding.create_sibling([*teacher.encoding.groups, schema.target])
        super().__init__(inputs, inputs.create_sibling([schema.target]), teacher.network)
        self._get_teacher, self.trainable = lambda: teacher, False  # hidden from Keras
        self._gives_weights = schema.tilt == "weights"
        shape = teacher.output_count, spec.constants.rank_threshold_count
        shapes = shape, shape, (spec.subgroup_counts.size, *shape), (shape[0], shape[1] + 1)
        self.parameters = [
            self.add_state(name, shape, 1.0)
            for name, shape in zip(RankPlan._fields, shapes, strict=True)
        ]
        self.scale, self.damping = self.add_state("scale", []), self.add_state("damping", [])

    def sample(self, batch: Batch, training: bool) -> Sample:
        """Training sees the labels as they are."""
        return Sample(batch["teacher"], tf.zeros([1]))

    def assign_plan(self, plan: RankPlan) -> None:
        """Store `plan` in the variables."""
        for variable, value in zip(self.parameters, plan, strict=True):
            variable.assign(value.astype("float32"))

    def freeze(self) -> FrozenConverter:
        """For weights, the two outputs are the weight and the row's count in a resample."""
        return partial(
            self._infer_moves, copy_in_precision(self.network, "float64"), self.freeze_tilt()
        )

    def freeze_tilt(self) -> FrozenTilt:
        """The part of inference that follows the teacher."""
        plan = RankPlan(*(variable.numpy().astype("float64") for variable in self.parameters))
        return FrozenTilt(plan, float(self.scale), float(self.damping), self._gives_weights)

    def _infer_moves(
        self, network: keras.Model, tilt: FrozenTilt, inputs: tf.Tensor, uniforms: tf.Tensor
    ) -> tf.Tensor:
        teacher = self._get_teacher()
        probabilities, memberships = teacher.decode(
            network(teacher.encoding.encode(inputs, "float64"))
        )
        return tilt.draw_moves(
            probabilities, memberships, teacher.encode_classes(inputs), uniforms[:, :1]
        )


class FrozenTilt:
    """The values of a `LabelTilt`.

    The methods take the teacher's `probabilities` and `memberships`, and each row's one-hot class
    in `classes`, all of shape [rows, classes] or [rows, subgroups].
    """

    def __init__(self, plan: RankPlan, scale: float, damping: float, gives_weights: bool) -> None:
        self.plan, self.scale, self.damping, self.gives_weights = (
            plan,
            scale,
            damping,
            gives_weights,
        )

    def draw_moves(
        self, probabilities: tf.Tensor, memberships: tf.Tensor, classes: tf.Tensor, draws: tf.Tensor
    ) -> tf.Tensor:
        """[rows, 2]: the weight and the resampled count; or the new label and its probability."""
        if self.gives_weights:
            weights = self.scale * self.compute_weights(probabilities, memberships, classes)
            is_kept = (tf.reduce_sum(classes, 1, keepdims=True) < 0.5) | (self.scale == 0)
            weights = tf.where(is_kept, np.float64(1), weights)
            return tf.concat([round_weights(weights), tf.floor(weights + draws)], 1)
        flips = self.scale * self.compute_flips(probabilities, memberships, classes)
        ends = tf.cumsum(flips, 1)
        is_drawn = tf.cast((ends - flips <= draws) & (draws < ends), "float64")
        levels = is_drawn @ np.arange(1.0, flips.shape[1] + 1)[:, None]
        levels = tf.where(levels > 0, levels, np.float64("nan"))
        return tf.concat([levels, tf.reduce_sum(is_drawn * flips, 1, keepdims=True)], 1)

    def compute_weights(
        self, probabilities: tf.Tensor, memberships: tf.Tensor, classes: tf.Tensor
    ) -> tf.Tensor:
        """[rows, 1]: at most 1. Raising a rare label's weight would add more noise."""
        old, new = self._compute_distributions(probabilities, memberships)
        shifts = tf.math.log(new / old)
        shifts -= tf.reduce_max(shifts, 1, keepdims=True)
        favoured = tf.reduce_max(probabilities * tf.cast(shifts >= 0, "float64"), 1, keepdims=True)
        # Such rows can't be given that label. Without their weight, a model extrapolates to them.
        purity = tf.maximum(np.log(CERTAIN_PROBABILITY) - tf.math.log(favoured + 1e-12), 0)
        own = tf.reduce_sum(shifts * classes, 1, keepdims=True)
        return tf.exp(own - self.damping * purity)

    def compute_flips(
        self, probabilities: tf.Tensor, memberships: tf.Tensor, classes: tf.Tensor
    ) -> tf.Tensor:
        """[rows, classes]: the probability of a flip to each class."""
        old, new = self._compute_distributions(probabilities, memberships)
        return compute_flips(old, new, classes)

    def _compute_distributions(
        self, probabilities: tf.Tensor, memberships: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The label's distribution, and the fair one."""
        is_binary = probabilities.shape[1] == 2
        logits = self.plan.compute_logits(probabilities[:, int(is_binary) :], memberships)
        new = 1 / (1 + tf.exp(tf.concat([logits, -logits], 1) if is_binary else -logits))
        old, new = (
            p / tf.reduce_sum(p, 1, keepdims=True)
            for p in (tf.maximum(probabilities, MIN_PROBABILITY), new)
        )
        return old, new


def round_weights(weights: tf.Tensor) -> tf.Tensor:
    """A constant divisor would be rewritten as a factor, which is inexact."""
    scale = tf.gather(np.full(2, _WEIGHT_SCALE), tf.cast(weights > 1, "int64"))
    return tf.floor(weights * scale + 0.5) / scale
