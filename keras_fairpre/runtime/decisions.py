"""Say whether conversion decided a row's outcome."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from keras_fairpre.errors import InputError


class Predictor(Protocol):
    """A fitted estimator."""

    def predict(self, features: pd.DataFrame, /) -> ArrayLike: ...


type DecisionModel = Predictor | Callable[[pd.DataFrame], ArrayLike]


def compare_decisions(
    model: DecisionModel, true: pd.DataFrame, converted: pd.DataFrame, feature_names: list[str]
) -> pd.DataFrame:
    """Each row's `decision`, its `true_value_decision`, and whether they differ: `edit_decided`.

    Args:
        model: Trained on converted rows. It gets the columns that it names, else `feature_names`.
        true, converted: The same rows and columns, before and after conversion.
        feature_names: The features, in the order of the table.
    """
    decide = getattr(model, "predict", model)
    if not callable(decide):
        raise InputError(
            "`downstream_model` must be a fitted estimator, or a function from rows to decisions. "
            f"Received: {model!r}"
        )
    names = list(getattr(model, "feature_names_in_", feature_names))
    after, before = (np.ravel(decide(table[names])) for table in (converted, true))
    if len(after) != len(true) or (after.dtype.kind == "f" and (after % 1).any()):
        raise InputError(
            "`downstream_model` must give one decision for each row, not scores; pass a function "
            "that applies your cut-off."
        )
    return pd.DataFrame(
        {"decision": after, "true_value_decision": before, "edit_decided": after != before}
    )
