"""Decide whether a table is small enough for its check to fit further converters."""

from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.evaluation.split import FOLD_COUNT
from keras_fairpre.metrics.gaps import LARGE_GROUP_ROWS
from keras_fairpre.tabular.spec import TableSpec

_MIN_ROWS = 2500  # with fewer, even all folds seldom give a verdict
_MAX_ROWS = 25_000  # with more, the check lacks rows only of a small group, and refits are slow


def list_other_folds(spec: TableSpec, evaluator: DownstreamEvaluator) -> range:
    """The other fifths of the rows that are worth holding out in turn."""
    settings = spec.settings
    counts = spec.subgroup_counts[spec.schema.mask_compared_strata(settings.get_criterion())]
    if not settings.has_goal or settings.time_column or counts.max(0).min() < LARGE_GROUP_ROWS:
        return range(0)
    return range(1, FOLD_COUNT if _MIN_ROWS <= len(evaluator.individuals) <= _MAX_ROWS else 1)
