"""The accuracy of scores."""

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score


def compute_accuracy(
    class_count: int, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> float | None:
    """Return the AUC averaged over classes, or R² if `class_count` is 0; None for constant labels.

    `scores` has shape [rows, columns], with a column for each of the last classes.
    """
    if len(np.unique(labels)) < 2:
        return None
    if not class_count:
        return float(r2_score(labels, scores[:, 0], sample_weight=weights))
    masks = [labels == code for code in range(class_count - scores.shape[1], class_count)]
    pairs = zip(masks, scores.T, strict=True)
    aucs = [roc_auc_score(m, column, sample_weight=weights) for m, column in pairs if m.any()]
    return float(np.mean(aucs))
