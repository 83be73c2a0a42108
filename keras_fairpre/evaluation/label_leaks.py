"""Name the columns that give the label away."""

import numpy as np
import pandas as pd

from keras_fairpre.evaluation.split import Split

_LEAK_ACCURACY = 0.98


def describe_label_leaks(split: Split, scores: np.ndarray) -> list[str]:
    """A note for each feature that alone predicts the held-out labels as well as `scores` do."""
    if (split.fairness.compute_accuracy(scores) or 0) < _LEAK_ACCURACY:
        return []
    schema, notes = split.schema, []
    labels = split.train.labels
    targets = (
        np.eye(schema.class_count)[labels][:, -scores.shape[1] :] if schema.class_count else labels
    )
    for index, column in enumerate(schema.features):
        means = (
            pd.DataFrame(targets).groupby(column.get_levels(split.train.features[:, index])).mean()
        )
        predictions = means.reindex(column.get_levels(split.held_out.features[:, index])).fillna(
            means.mean()
        )
        if (
            accuracy := split.fairness.compute_accuracy(predictions.to_numpy()) or 0
        ) >= _LEAK_ACCURACY:
            notes.append(
                f"{column.name!r} alone predicts {schema.target.name!r} with "
                f"{'AUC' if schema.class_count else 'R²'} {accuracy:.3f}. If it is known only after "
                "the outcome, these figures say nothing about real use; name it in `drop`."
            )
    return notes
