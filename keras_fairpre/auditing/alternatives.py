"""The simple alternatives to a converter, which a search for a fairer model must include."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from keras_fairpre.adjuster.estimator import BarycenterAdjuster
from keras_fairpre.auditing.audit_data import AuditData, DatasetVariant
from keras_fairpre.evaluation.worst_cases import rank_proxies

NOTHING, CONVERTER, GROUP = "nothing", "the converter", "the sensitive columns"
_MAX_PROXIES = 5  # each costs a training of every model


def iterate_alternatives(data: AuditData) -> Iterator[tuple[str, str, DatasetVariant]]:
    """Each one's name, what it needs at decision time, and its models, which train when they are read."""
    old, schema = data.original, data.schema
    for index in rank_proxies(old.train)[: min(_MAX_PROXIES, len(schema.features) - 1)]:
        name = schema.features[index].name
        train, test = (rows.replace_values({name: 1}) for rows in (old.train, old.test))
        yield f"without {name}", NOTHING, replace(old, train=train, test=test)
    is_parity = data.settings.get_criterion().equalizes_rates and not schema.within
    if is_parity and schema.class_count <= 2 and not schema.groups.is_estimated:
        scores = {name: _adjust_scores(data, values[:, 0]) for name, values in old.scores.items()}
        yield (
            "adjusted scores",
            GROUP,
            DatasetVariant.from_scores(schema, old.train, old.test, scores),
        )


def _adjust_scores(data: AuditData, scores: np.ndarray) -> np.ndarray:
    """[rows, 1]: each half of the measured rows, adjusted by a fit to the other half."""
    adjusted, rows = scores.copy(), np.flatnonzero(data.is_measured)
    rows = rows[data.groups[rows].argsort(stable=True)]  # so that both halves hold every group
    for fitted, other in ((rows[::2], rows[1::2]), (rows[1::2], rows[::2])):
        adjuster = BarycenterAdjuster().fit(
            scores[fitted],
            sensitive_features=data.groups[fitted],
            sample_weight=data.weights[fitted],
        )
        adjusted[other] = adjuster.transform(
            scores[other], sensitive_features=data.groups[other], ids=other
        )
    return adjusted[:, None]
