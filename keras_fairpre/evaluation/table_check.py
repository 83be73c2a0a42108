"""The check of a table's converter."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from keras_fairpre.errors import FitError
from keras_fairpre.evaluation.check import build_check_result
from keras_fairpre.evaluation.downstream_evaluator import MAX_TRAINING_ROWS, DownstreamEvaluator
from keras_fairpre.evaluation.fairness import FairnessEvaluator
from keras_fairpre.evaluation.label_leaks import describe_label_leaks
from keras_fairpre.evaluation.miss_diagnosis import diagnose_miss
from keras_fairpre.evaluation.reference_distribution import ReferenceDistribution
from keras_fairpre.evaluation.split import FOLD_COUNT
from keras_fairpre.evaluation.worst_cases import evaluate_column_subsets, find_worse_segments
from keras_fairpre.metrics.gaps import compute_large_group_gap
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.schema import EncodedTable
from keras_fairpre.serialization.check_result import TOO_FEW_ROWS, CheckResult, WeightSummary

type Fold = tuple[DownstreamEvaluator, Conversion]

_SUBSET_COUNT = 3  # each costs a boosting model; the audit tries more


def check_table_conversion(
    evaluator: DownstreamEvaluator,
    conversion: Conversion,
    upstream: np.ndarray | None,
    stopped_early: bool,
    earlier: Conversion | None = None,
    other_folds: Iterable[Fold] = (),
) -> tuple[CheckResult, ReferenceDistribution]:
    """Measure a conversion on the held-out rows.

    Args:
        evaluator: The fit's split.
        conversion: The converter, with its limits enforced.
        upstream: The upstream model's scores for the held-out rows, if it was trained.
        stopped_early: Whether training ended before its last step.
        earlier: The converter that a refit started from.
        other_folds: Other splits, each with a converter fitted on its own training rows. They are
            consumed only while the rows so far are too few for a verdict.
    """
    schema, count, notes = evaluator.schema, len(evaluator.held_out), evaluator.notes
    rows = evaluator.held_out.concat(evaluator.train[:MAX_TRAINING_ROWS])
    converted = conversion.convert_encoded(rows, convert_labels=True)
    _reject_collapsed_column(evaluator, rows, converted)
    before = after = evaluator.original_scores
    notes += describe_label_leaks(evaluator, before)
    if conversion.features or conversion.labels:
        after = evaluator.train_and_score(converted[count:], converted[:count])
    fairness, before, after = _add_folds(evaluator, before, after, iter(other_folds))

    cells = rows.mask_changed_features(converted)
    labels_changed = float((converted.target != rows.target).mean())
    by_column = dict(zip((c.name for c in schema.features), cells.mean(0).tolist(), strict=True))
    used_columns = [column for column in schema.features if column.name not in schema.unused_names]
    subsets = evaluate_column_subsets(
        evaluator.fairness, converted[count:], converted[:count], cells.mean(0), _SUBSET_COUNT
    )
    refit = {}
    if earlier is not None:
        released = earlier.convert_encoded(rows, convert_labels=True)
        scores = evaluator.train_and_score(
            released[count:], released[:count].concat(converted[:count])
        )
        metrics = map(evaluator.fairness.compute_metrics, np.split(scores, 2))
        refit = dict(zip(("earlier_before", "earlier_after"), metrics, strict=True))
    check = build_check_result(
        evaluator,
        fairness,
        before,
        after,
        cells.mean(1),
        lambda: diagnose_miss(evaluator, by_column, labels_changed, stopped_early),
        model=evaluator.model_description,
        upstream=None if upstream is None else evaluator.fairness.compute_metrics(upstream),
        changed_by_column=by_column,
        labels_changed=labels_changed,
        weights=WeightSummary.from_weights(converted.weights / rows.weights)
        if evaluator.settings.reweight
        else None,
        watched={
            name: [
                compute_large_group_gap(s, bands, fairness.rows.weights) for s in (before, after)
            ]
            for name in schema.get_watched_names(evaluator.settings.watch)
            for bands in [fairness.rows.get_bands(name)]
        },
        worst_segment=next(iter(find_worse_segments(fairness, before, after, used_columns)), None),
        worst_subset=next(iter(subsets), None),
        **refit,
    )
    individuals = evaluator.individuals[: len(rows)]
    return check, ReferenceDistribution.fit(schema, rows, converted, individuals)


def _add_folds(
    evaluator: DownstreamEvaluator, before: np.ndarray, after: np.ndarray, folds: Iterator[Fold]
) -> tuple[FairnessEvaluator, np.ndarray, np.ndarray]:
    """The scored rows and both scores, with those of as many other folds as a verdict needs."""
    fairness, fold_count = evaluator.fairness, 1
    while fairness.decide_verdict(after).result == TOO_FEW_ROWS and (fold := next(folds, None)):
        split, conversion = fold
        train, test = (conversion.convert_encoded(t, True) for t in (split.train, split.held_out))
        fairness = evaluator.create_fairness_evaluator(fairness.rows.concat(split.held_out))
        before = np.vstack([before, split.original_scores])
        after = np.vstack([after, split.train_and_score(train, test)])
        # Folds share most training rows, so they share errors that no fold's held-out rows show.
        dependence = 1 + fold_count / (FOLD_COUNT - 1)
        fairness = replace(fairness, design_effect=dependence * evaluator.design_effect)
        fold_count += 1
    if fold_count > 1:
        evaluator.notes.append(
            f"The check is cross-fitted: {fold_count} fifths of the rows were each scored by a "
            "converter and a model fitted without them. This is the first of those converters."
        )
    return fairness, before, after


def _reject_collapsed_column(
    evaluator: DownstreamEvaluator, rows: EncodedTable, converted: EncodedTable
) -> None:
    for column in evaluator.schema.columns:
        old, new = (
            np.bincount(column.get_levels(m.get_values(column.name))).max() / len(m)
            for m in (rows, converted)
        )
        limit = evaluator.settings.get_change_limit(column.name) or 0
        if new > 0.99 and old < 0.7 and new - old > limit:
            raise FitError(
                f"The fit collapsed: column {column.name!r} became a single value. Lower "
                "`max_feature_change` or `fairness_weight`, or try another `seed`."
            )
