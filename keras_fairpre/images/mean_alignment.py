"""Estimate before training what aligning the groups' mean images achieves."""

from typing import NamedTuple

import numpy as np

from keras_fairpre.images.decision_shift import measure_excess, select_balanced_rows
from keras_fairpre.images.evaluator import ImageEvaluator
from keras_fairpre.settings.criteria import Separation

_MAX_REMAINING_SHARE = 0.4  # of the gap


class MeanAlignment(NamedTuple):
    """If it is not enough, a network sees the group or the label's cause in what small changes leave.

    It then relearns the gap from any images that are converted alike in training and at decision time.
    """

    offsets: np.ndarray  # [groups, *image_shape], as shares of the intensity range
    remaining_gap: float  # the teacher's, once they are added
    is_enough: bool


def align_mean_images(evaluator: ImageEvaluator) -> MeanAlignment:
    """Align the groups' mean images among those of each label, within the owner's limits."""
    indices, fairness = select_balanced_rows(evaluator.train, evaluator)
    images, rows, settings = evaluator.train_images[indices], fairness.rows, evaluator.settings
    strata, group_count = rows.get_strata(Separation()), len(rows.schema.groups.combinations)
    offsets = np.zeros((group_count, *images.shape[1:]), "float32")
    shares = np.bincount(rows.groups, rows.weights, group_count) / rows.weights.sum()
    for is_in_stratum in (strata == code for code in np.unique(strata)):
        groups = np.unique(rows.groups[is_in_stratum])
        means = np.array([images[is_in_stratum & (rows.groups == k)].mean(0) for k in groups]) / 255
        offsets[groups] += is_in_stratum.mean() * (np.average(means, 0, shares[groups]) - means)
    offsets = offsets.clip(-settings.max_pixel_change, settings.max_pixel_change)
    change = shares @ np.abs(offsets).mean((1, 2, 3))
    offsets *= min(1, settings.max_feature_change / max(change, 1e-9))
    aligned = (images + (255 * offsets).round().astype("int16")[rows.groups]).clip(0, 255)
    before, after = (
        measure_excess(fairness, logits)
        for logits in (
            evaluator.train_logits[indices],
            evaluator.compute_logits(aligned.astype("uint8")),
        )
    )
    return MeanAlignment(
        offsets, after, after <= max(settings.max_gap, _MAX_REMAINING_SHARE * before)
    )
