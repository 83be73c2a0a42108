"""Each model's accuracy and gaps, with bootstrap intervals."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from keras_fairpre import metrics
from keras_fairpre.auditing.audit_data import RESAMPLE_COUNT, AuditData, DatasetVariant
from keras_fairpre.auditing.groups import build_group_tables
from keras_fairpre.metrics.accuracy import compute_accuracy
from keras_fairpre.schema.group_probabilities import ASSUMPTION
from keras_fairpre.serialization.versions import FORMAT_VERSION
from keras_fairpre.settings.criteria import CRITERIA, Criterion

_BIN_COUNT = 128
_DRAWN_GROUPS = "Figures other than gaps, ratios and the groups' rates use groups drawn at random."


def get_accuracy_key(data: AuditData) -> str:
    """The key of the accuracy figure."""
    return "auc" if data.schema.class_count else "r2"


def get_gap_key(data: AuditData) -> str:
    """The key of the gap that the criterion asks about."""
    return data.settings.get_criterion().gap_key


def _list_criteria(data: AuditData) -> list[Criterion]:
    """Every criterion, since each usually widens the others' gaps."""
    return [criterion(data.settings.positive) for criterion in CRITERIA.values()]


def describe_audit(data: AuditData) -> dict[str, Any]:
    """What a report is about, and how to read its figures."""
    settings = data.settings
    return {
        "format_version": FORMAT_VERSION,
        "target": data.settings.target,
        "sensitive": list(data.settings.sensitive),
        "criterion": data.settings.criterion,
        "within": data.schema.within,
        "max_gap": data.settings.max_gap,
        "min_impact_ratio": settings.min_impact_ratio if settings.has_ratio_goal else None,
        "min_selection_rate": settings.min_selection_rate,
        "max_overall_gap": settings.max_overall_gap,
        "conditions": data.schema.format_conditions(settings.get_criterion()),
        "pair_key": settings.get_criterion().pair_key,
        "measure": "AUC" if data.schema.class_count else "R²",
        "accuracy_key": get_accuracy_key(data),
        "gap_key": get_gap_key(data),
        "lead": data.original.lead_name,
        "notes": [
            *data.notes,
            *[f"{ASSUMPTION} {_DRAWN_GROUPS}"] * data.schema.groups.is_estimated,
        ],
    }


def compute_overview(data: AuditData) -> dict[str, Any]:
    """What the audits of tables and of images share: each model's figures, and each group's."""
    return {
        **describe_audit(data),
        "positive": data.schema.format_positive(data.settings.positive),
        "rows": {"train": len(data.original.train), "test": len(data.original.test)},
        **{
            name: compute_variant_metrics(data, variant)
            | {"cutoff": data.compute_threshold(variant)}
            for name, variant in data.variants.items()
        },
        "groups": build_group_tables(data),
    }


def compute_variant_metrics(
    data: AuditData, variant: DatasetVariant, intervals: bool = True
) -> dict[str, Any]:
    """`models`, their `mean`, and the `consistency` between them."""
    models = {name: compute_model_metrics(data, scores) for name, scores in variant.scores.items()}
    keys = list(models[variant.lead_name])
    by_key = {key: {name: estimates[key] for name, estimates in models.items()} for key in keys}
    mean: dict[str, Any] = {key: float(np.mean(list(by_key[key].values()))) for key in keys}
    if intervals:
        resampled = {
            name: _resample_metrics(data, scores) for name, scores in variant.scores.items()
        }
        for name, estimates in models.items():
            estimates["intervals"] = _compute_intervals(estimates, resampled[name])
        mean_resampled = {
            key: np.mean([r[key] for r in resampled.values()], 0)
            for key in resampled[variant.lead_name]
        }
        mean["intervals"] = _compute_intervals(mean, mean_resampled)
    for name, scores in variant.scores.items():
        models[name] |= find_largest_pairs(data, scores)
        verdict = data.fairness.decide_verdict(scores[data.is_measured])
        ratio = data.fairness.find_lowest_ratio(scores[data.is_measured])
        models[name] |= {"verdict": verdict.result, "reason": verdict.reason}
        models[name]["lowest_ratio"] = ratio and asdict(ratio)
    consistency = {
        "all": {key: metrics.consistency(by_key[key]) for key in keys},
        "without_boosting": {key: metrics.consistency(by_key[key], ["boosting"]) for key in keys},
    }
    return {"mean": mean, "models": models, "consistency": consistency}


def compute_model_metrics(data: AuditData, scores: np.ndarray) -> dict[str, Any]:
    """One model's figures. The paper's four are for two classes, at Youden's cut-off."""
    weights, measured = data.original.test.sample_weight, scores[data.is_measured]
    estimates = {
        get_accuracy_key(data): compute_accuracy(
            data.schema.class_count, data.labels, scores, weights
        )
    }
    estimates |= {
        criterion.gap_key: float(data.compute_gaps(scores, criterion).gap.max())
        for criterion in _list_criteria(data)
    }
    if ratio := data.fairness.find_lowest_ratio(measured):
        estimates["impact_ratio"] = ratio.value
    if data.schema.within:
        estimates["overall_gap"] = float(data.fairness.compute_overall_gaps(measured).gap.max())
    if data.schema.class_count == 2:
        score, truth = (
            data.get_positive_scores(scores)[data.is_measured],
            data.is_truly_positive[data.is_measured],
        )
        weights = data.fairness.rows.sample_weight
        groups = {"sensitive_features": data.groups[data.is_measured], "sample_weight": weights}
        selected = score >= metrics.youden_cutoff(truth, score, sample_weight=weights)
        estimates |= {
            "sp": metrics.sp(selected, **groups),
            "eo": metrics.eo(truth, selected, **groups),
            "ks_sp": metrics.ks_sp(score, **groups),
            "ks_eo": metrics.ks_eo(truth, score, **groups),
        }
    return estimates


def find_largest_pairs(data: AuditData, scores: np.ndarray) -> dict[str, list[str] | None]:
    """The names of the two groups behind each gap, or None where the gap can't be estimated."""
    names = data.schema.groups.names
    return {
        criterion.pair_key: None
        if np.isnan(pairs.gap).any()
        else [names[group] for group in pairs.groups[pairs.gap.argmax()]]
        for criterion in _list_criteria(data)
        for pairs in [data.compute_gaps(scores, criterion)]
    }


def _compute_intervals(
    estimates: dict[str, Any], resampled: dict[str, np.ndarray]
) -> dict[str, list[float]]:
    """The estimate ± 1.96 bootstrap standard errors. Percentiles would inherit a maximum's bias."""
    intervals = {}
    for key, values in resampled.items():
        margin = 1.96 * float(np.std(values))
        bounds = (-np.inf if key == "r2" else 0, np.inf if key == "eo" else 1)
        intervals[key] = np.clip(
            [estimates[key] - margin, estimates[key] + margin], *bounds
        ).tolist()
    return intervals


def _resample_metrics(data: AuditData, scores: np.ndarray) -> dict[str, np.ndarray]:
    """The figures of each resample, on scores cut into bins so that nothing is sorted again."""
    weights, class_count = data.resample_weights, data.schema.class_count
    quantile_levels = np.linspace(0, 1, _BIN_COUNT + 1)[1:-1]
    bins = [
        np.digitize(column, np.quantile(column, quantile_levels), right=True) for column in scores.T
    ]
    if class_count:
        labels = range(class_count - len(bins), class_count)
        aucs = [
            _compute_auc(_count_bins(weights, data.labels == k, b))
            for k, b in zip(labels, bins, strict=True)
            if (data.labels == k).any()
        ]
        estimates = {"auc": np.mean(aucs, 0)}
    else:
        centred = data.labels - data.labels.mean()
        estimates = {"r2": 1 - weights @ (data.labels - scores[:, 0]) ** 2 / (weights @ centred**2)}
    for criterion in _list_criteria(data):
        strata = np.where(data.is_measured, data.original.test.get_compared_strata(criterion), -1)
        gaps = [np.zeros(RESAMPLE_COUNT)]
        for rows in (strata == code for code in np.unique(strata[strata >= 0])):
            for column in bins:
                below = _count_group_bins(data, rows, column[rows]).cumsum(2)
                gaps.append(np.ptp(below / below[..., -1:].clip(1e-9), axis=1).max(1))
        estimates[criterion.gap_key] = np.max(gaps, 0)
    return estimates | ({"eo": _resample_eo(data, scores)} if class_count == 2 else {})


def _resample_eo(data: AuditData, scores: np.ndarray) -> np.ndarray:
    """The paper's EO in each resample, at the cut-off of all the rows."""
    score, truth = (
        data.get_positive_scores(scores)[data.is_measured],
        data.is_truly_positive[data.is_measured],
    )
    cutoff = metrics.youden_cutoff(truth, score, sample_weight=data.fairness.rows.sample_weight)
    is_correct = (score >= cutoff) == truth
    group = pd.get_dummies(data.groups[data.is_measured]).to_numpy("float32")
    total = np.zeros(RESAMPLE_COUNT)
    for rows in (truth, ~truth):
        weights = data.resample_weights[:, data.is_measured][:, rows]
        hits, sizes = (weights * is_correct[rows]) @ group[rows], weights @ group[rows]
        pooled = hits.sum(1, keepdims=True) / sizes.sum(1, keepdims=True).clip(1)
        total += np.abs(hits / sizes.clip(1) / pooled.clip(1e-9) - 1).sum(1)
    return total


def _count_group_bins(data: AuditData, rows: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """`_count_bins` for the groups among the mask `rows`, whose `bins` are given."""
    weights = data.resample_weights[:, rows]
    codes, groups = np.unique(data.groups[rows], return_inverse=True)
    if not data.schema.groups.is_estimated:
        return _count_bins(weights, groups, bins)
    memberships = data.original.test.memberships[rows]
    return np.hstack([_count_bins(weights * memberships[:, k], 0 * bins, bins) for k in codes])


def _count_bins(weights: np.ndarray, codes: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """[resamples, codes, bins]."""
    size = int(codes.max()) + 1
    return np.array(
        [np.bincount(codes * _BIN_COUNT + bins, w, size * _BIN_COUNT) for w in weights]
    ).reshape(-1, size, _BIN_COUNT)


def _compute_auc(counts: np.ndarray) -> np.ndarray:
    negative, positive = counts[:, 0], counts[:, -1]
    wins = (positive * (negative.cumsum(1) - negative / 2)).sum(1)
    return np.asarray(wins / (positive.sum(1) * negative.sum(1)).clip(1))
