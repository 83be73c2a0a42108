"""Convert the training labels of images, so that a network that sees the group learns fair scores.

A teacher's logits are shifted toward the groups' barycenter, and the fewest labels are flipped that
make the shifted probabilities true. Flips learned by gradient vary too much over so few steps.
"""

import zlib

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.layers.label_flips import compute_flips
from keras_fairpre.schema import EncodedTable, generate_salts, mix_bits
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.components import BatchConverter
from keras_fairpre.training.constraints import Sample

_PRIOR_ROWS = 10  # shrinks a shift that few rows support
_HEADROOM = 0.97  # so that sampling noise seldom takes the flips past their limit


class LabelShiftConverter(BatchConverter):
    """Each group's shift of each logit is piecewise linear in that logit.

    It is fitted after training. `logits` are the teacher's, of shape [rows, outputs].
    """

    def __init__(self, teacher: keras.Model, spec: ImageSpec) -> None:
        super().__init__()
        self.teacher, self.trainable = teacher, False
        self._salts = generate_salts(1, spec.settings.seed, spec.constants.label_salt_seed)
        self.knots = self.add_state(
            "knots", [spec.task.output_count, spec.constants.label_knot_count]
        )
        self.shifts = self.add_state("shifts", [spec.subgroup_counts.shape[1], *self.knots.shape])

    def sample(self, batch: Batch, training: bool) -> Sample:
        """Training sees no flips."""
        return Sample(batch["teacher"], tf.zeros([1]))

    def reset_shifts(self, teacher: keras.Model, logits: np.ndarray) -> None:
        """Copy a trained `teacher`, and place the knots at the quantiles of its `logits`."""
        self.teacher.set_weights(teacher.get_weights())
        fractions = np.linspace(0.02, 0.98, self.knots.shape[1])
        self.knots.assign(np.quantile(logits, fractions, axis=0).T)
        self.shifts.assign(np.zeros(self.shifts.shape))

    def add_shifts(self, logits: np.ndarray, rows: EncodedTable, shifts: np.ndarray) -> None:
        """Add the mean of each row's `shifts`, [rows, outputs], by group and knot."""
        weights, membership = self._interpolate(logits), np.eye(self.shifts.shape[0])[rows.groups]
        terms = weights * shifts[..., None], weights
        sums, counts = (np.einsum("ng,nok->gok", membership, term) for term in terms)
        self.shifts.assign_add(sums / (counts + _PRIOR_ROWS))

    def enforce_limit(self, logits: np.ndarray, rows: EncodedTable, limit: float) -> None:
        """Scale the shifts down until at most the share `limit` of labels is expected to flip."""
        own = np.arange(len(rows)), rows.labels
        while 1 - self._compute_probabilities(logits, rows)[own].mean() > _HEADROOM * limit:
            self.shifts.assign(_HEADROOM * self.shifts.numpy())

    def convert(self, images: np.ndarray, logits: np.ndarray, rows: EncodedTable) -> np.ndarray:
        """The new canonical labels, [rows]. A draw is a hash of the pixels, so it is repeatable."""
        keys = np.array([zlib.crc32(image.tobytes()) for image in images], "int64")
        draws = (mix_bits(keys ^ self._salts) + 0.5) / 2**32
        is_passed = self._compute_probabilities(logits, rows).cumsum(1)[:, :-1] < draws[:, None]
        return np.asarray(1 + is_passed.sum(1))

    def _compute_probabilities(self, logits: np.ndarray, rows: EncodedTable) -> np.ndarray:
        """[rows, classes], by the coupling that keeps a row's label most often."""
        shifted = logits + (self._interpolate(logits) * self.shifts.numpy()[rows.groups]).sum(2)
        old, new = (
            softmax(np.c_[0 * z, z] if z.shape[1] == 1 else z, 1) for z in (logits, shifted)
        )
        own = np.eye(old.shape[1])[rows.labels]
        flips = np.asarray(compute_flips(old.astype(float).clip(1e-300), new, own))
        return np.asarray(own * (1 - flips.sum(1, keepdims=True)) + flips)

    def _interpolate(self, logits: np.ndarray) -> np.ndarray:
        """The weights of linear interpolation, of shape [rows, outputs, knots]."""
        indices = np.arange(self.knots.shape[1])
        pairs = zip(logits.T, self.knots.numpy(), strict=True)
        positions = np.transpose([np.interp(values, knots, indices) for values, knots in pairs])
        return np.asarray((1 - np.abs(positions[..., None] - indices)).clip(0))
