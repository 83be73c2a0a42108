"""Robustness: random draws, group leakage, feature engineering, and the terms of the paper's bounds."""

from dataclasses import asdict

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import PCA

from keras_fairpre import metrics
from keras_fairpre.auditing.audit_data import AuditData, DatasetVariant
from keras_fairpre.auditing.markers import compute_markers, select_marked_columns
from keras_fairpre.auditing.model_metrics import compute_model_metrics, find_largest_pairs
from keras_fairpre.evaluation.boosting import compute_boosting_scores
from keras_fairpre.evaluation.encoding import fit_encoder, replace_infinities
from keras_fairpre.evaluation.split import move_to_parity
from keras_fairpre.evaluation.worst_cases import evaluate_column_subsets, find_worse_segments
from keras_fairpre.metrics.accuracy import compute_accuracy
from keras_fairpre.schema import MAX_DISCRETE_LEVELS, NumberColumn, resample_by_weight

_MAX_PREDICTED_GROUPS = 6  # the largest groups; the rest count as one more
_MAX_TRAINING_ROWS = 30_000
_MAX_LISTED_SEGMENTS = 5
_SUBSET_COUNT = 10
_MIN_EXCESS = 0.02  # two models' gaps can differ by this much, however many test rows there are


def measure_decision_flips(data: AuditData) -> dict[str, object] | None:
    """The share of the lead model's decisions that flip. It needs the converter itself."""
    if data.conversion is None:
        return None
    schema, test = data.schema, data.original.test
    decisions = data.select_rows(data.converted)

    def measure_flip_rate(selected: np.ndarray) -> float:
        return float(np.average(selected != decisions, weights=data.weights))

    regrouped, edited = test.concat(), test.concat()
    known, first = np.unique(data.groups, return_index=True)
    offsets = np.random.default_rng(data.settings.seed).integers(1, len(known), len(test))
    other = first[(np.searchsorted(known, data.groups) + offsets) % len(known)]
    regrouped.sensitive[:] = test.sensitive[other]
    small_edit = None

    continuous_columns = [
        c
        for c in schema.features
        if isinstance(c, NumberColumn) and len(c.replacement_values) > MAX_DISCRETE_LEVELS
    ]
    if continuous_columns:
        column = max(
            continuous_columns, key=lambda c: c.scale * 10.0**c.decimals
        )  # where one step is smallest
        edited.get_values(column.name)[:] += 10.0**-column.decimals
        before = data.select_rows(data.original, edited) != data.select_rows(data.original)
        small_edit = {
            "column": column.name,
            "step": 10.0**-column.decimals,
            "original": float(np.average(before, weights=data.weights)),
            "converted": measure_flip_rate(data.convert_and_select(edited)),
        }
    return {
        "another_draw": measure_flip_rate(data.redrawn_selection),
        "another_group": measure_flip_rate(data.convert_and_select(regrouped)),
        "small_edit": small_edit,
    }


def measure_group_predictability(data: AuditData, variant: DatasetVariant) -> float | None:
    """The AUC with which boosting tells the groups apart from the features."""
    schema, train = data.schema, variant.train[:_MAX_TRAINING_ROWS]
    sizes = np.bincount(train.groups, minlength=len(schema.groups.combinations))
    code = np.argsort(np.argsort(-sizes)).clip(0, _MAX_PREDICTED_GROUPS)
    class_count = int(code.max()) + 1
    scores = compute_boosting_scores(
        schema.features,
        class_count,
        train.features,
        code[train.groups],
        variant.test.features,
        train.sample_weight,
    )
    return compute_accuracy(class_count, code[data.groups], scores, data.weights)


def evaluate_engineered_model(data: AuditData, variant: DatasetVariant) -> dict[str, object]:
    """Boosting's figures with principal components, their products, cluster distances and markers."""
    schema, seed, train = data.schema, data.settings.seed, variant.train[:_MAX_TRAINING_ROWS]
    encoder = fit_encoder(schema.features, train.features)
    parts = [encoder.transform(replace_infinities(m.features)) for m in (train, variant.test)]
    components = PCA(min(6, *parts[0].shape), random_state=seed).fit(parts[0])
    clusters = MiniBatchKMeans(8, n_init=1, random_state=seed).fit(parts[0])
    markers = compute_markers(select_marked_columns(data), train.features, variant.test.features)
    matrices = []
    for table, part, marker in zip((train, variant.test), parts, markers, strict=True):
        axes = components.transform(part)
        derived = [axes, axes * np.roll(axes, 1, 1), clusters.transform(part), marker]
        matrices.append(np.hstack([table.features, *derived]))
    added = [None] * (matrices[0].shape[1] - len(schema.features))
    scores = compute_boosting_scores(
        [*schema.features, *added],
        schema.class_count,
        matrices[0],
        train.labels,
        matrices[1],
        train.sample_weight,
    )
    excess = _find_excess_gap(data, scores, variant.scores[variant.lead_name])
    return (
        compute_model_metrics(data, scores) | find_largest_pairs(data, scores) | {"excess": excess}
    )


def _find_excess_gap(
    data: AuditData, scores: np.ndarray, lead_scores: np.ndarray
) -> dict[str, object] | None:
    """The pair whose gap under `scores` most exceeds the lead model's beyond noise, if any does."""
    pairs, lead_pairs = data.compute_gaps(scores), data.compute_gaps(lead_scores)
    evidence = np.nan_to_num(pairs.gap - lead_pairs.gap - np.maximum(pairs.margin, _MIN_EXCESS))
    index = evidence.argmax()
    if evidence[index] <= 0:
        return None
    return {
        "between": [data.schema.groups.names[group] for group in pairs.groups[index]],
        "gap": float(pairs.gap[index]),
        "lead_gap": float(lead_pairs.gap[index]),
    }


def find_worst_segments(data: AuditData) -> list[dict[str, object]]:
    """The segments within which the lead model's gap grew most."""
    before, after = (v.scores[v.lead_name][data.is_measured] for v in data.variants.values())
    segments = find_worse_segments(data.fairness, before, after, data.schema.features)
    return [asdict(segment) | {"text": str(segment)} for segment in segments[:_MAX_LISTED_SEGMENTS]]


def evaluate_subsets(data: AuditData) -> list[dict[str, object]]:
    """Boosting's metrics on converted rows less some columns, with the largest gap first."""
    old, new = data.original.train, data.converted.train
    change_rates = old.mask_changed_features(new).mean(0)
    order = np.random.default_rng(data.settings.seed).permutation(len(new))
    test = data.converted.test[data.is_measured]
    subsets = evaluate_column_subsets(data.fairness, new[order], test, change_rates, _SUBSET_COUNT)
    return [{"dropped": s.dropped, **asdict(s.metrics), "text": str(s)} for s in subsets]


def evaluate_barycenter_optimum(data: AuditData) -> dict[str, object]:
    """Boosting that is told the group, with its scores then moved to the groups' barycenter."""
    schema, original = data.schema, data.original
    aware_scores = compute_boosting_scores(
        schema.columns[:-1],
        schema.class_count,
        np.hstack([original.train.features, original.train.sensitive]),
        original.train.labels,
        np.hstack([original.test.features, original.test.sensitive]),
        original.train.sample_weight,
    )
    fair_scores = move_to_parity(aware_scores, original.test)
    lead_scores = data.converted.scores[data.converted.lead_name]
    distance = float(
        np.sqrt(np.average(((fair_scores - lead_scores) ** 2).mean(1), weights=data.weights))
    )
    return (
        compute_model_metrics(data, fair_scores)
        | find_largest_pairs(data, fair_scores)
        | {"distance": distance}
    )


def estimate_theory_terms(data: AuditData) -> dict[str, object]:
    """Estimates of the terms of the paper's bounds, with the lead model's decisions in place of h."""

    def compute_hgr(
        first: np.ndarray, second: np.ndarray, given: np.ndarray | None = None
    ) -> float:
        rows = resample_by_weight(data.original.test.weights, len(first))
        return metrics.hgr(first[rows], second[rows], given=None if given is None else given[rows])

    def compute_distance(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.sqrt(max(2 - 2 * compute_hgr(first, second), 0)))

    def compute_dependence(variant: DatasetVariant, name: str) -> float:
        return compute_hgr(data.get_positive_scores(variant.scores[name]), group)

    old, new = data.original, data.converted
    group, truth = data.groups.astype(str), data.is_truly_positive
    before, after = data.select_rows(old), data.select_rows(new)
    relabelled = (
        truth
        if data.conversion is None
        else data.is_positive(data.conversion.convert_encoded(old.test, True))
    )
    lead = data.get_positive_scores(new.scores[new.lead_name])
    return {
        "improvement": compute_hgr(before, group) - compute_hgr(after, group),
        "theorem_1_upper_bound": compute_distance(truth, before) + compute_distance(truth, after),
        "corollary_1_upper_bound": compute_distance(relabelled, before)
        + compute_distance(relabelled, after),
        "distance_gained": compute_distance(after, group) - compute_distance(before, group),
        "corollary_1_lower_bound": compute_distance(relabelled, group)
        - compute_distance(relabelled, after)
        - compute_distance(before, group),
        "conditional_improvement": compute_hgr(before, group, given=truth)
        - compute_hgr(after, group, given=truth),
        "theorem_2": {
            name: {
                "improvement": compute_dependence(old, name) - compute_dependence(new, name),
                "excess_dependence": compute_dependence(old, old.lead_name)
                - compute_dependence(old, name),
                "distance_from_lead": compute_distance(lead, data.get_positive_scores(scores)),
            }
            for name, scores in new.scores.items()
        },
    }
