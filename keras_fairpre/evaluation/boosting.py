"""Gradient boosting on canonical values: the teacher, and the default downstream model."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from keras_fairpre.schema import MAX_VALUE, CategoryColumn, Column


def compute_boosting_scores(
    columns: Sequence[Column | None],
    class_count: int,
    train: np.ndarray,
    labels: np.ndarray,
    test: np.ndarray,
    weights: np.ndarray | None = None,
    options: Mapping[str, float] | None = None,
) -> np.ndarray:
    """Train afresh and score `test`: one column for a binary or numeric label, else one a class."""
    # A column with no value at all can't be binned.
    used_columns = np.flatnonzero(~np.isnan(train).all(0)).tolist()
    categorical = [isinstance(columns[index], CategoryColumn) for index in used_columns]
    train, test = (part[:, used_columns].clip(-MAX_VALUE, MAX_VALUE) for part in (train, test))
    model_class = HistGradientBoostingClassifier if class_count else HistGradientBoostingRegressor
    # Early stopping sets aside rows of every class, which fails for a class of one row.
    early_stopping = (
        "auto" if not class_count or np.unique(labels, return_counts=True)[1].min() > 1 else False
    )
    model = model_class(
        categorical_features=categorical, early_stopping=early_stopping, random_state=0
    )
    model.set_params(**options or {}).fit(train, labels, sample_weight=weights)
    if not class_count:
        return np.asarray(model.predict(test))[:, None]
    scores = np.zeros((len(test), class_count))
    scores[:, model.classes_] = model.predict_proba(test)[:, : len(model.classes_)]
    return scores[:, 1:] if class_count == 2 else scores
