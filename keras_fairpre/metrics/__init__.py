"""Fairness metrics, without TensorFlow. Rows are matched by position."""

from keras_fairpre.metrics.dependence import hgr, unfairness
from keras_fairpre.metrics.gaps import gap, gap_y
from keras_fairpre.metrics.rates import eo, group_rates, ks_eo, ks_sp, sp, youden_cutoff
from keras_fairpre.metrics.ratios import impact_ratio
from keras_fairpre.metrics.tradeoffs import consistency, hypervolume, pareto_front

__all__ = [
    "consistency",
    "eo",
    "gap",
    "gap_y",
    "group_rates",
    "hgr",
    "hypervolume",
    "impact_ratio",
    "ks_eo",
    "ks_sp",
    "pareto_front",
    "sp",
    "unfairness",
    "youden_cutoff",
]
