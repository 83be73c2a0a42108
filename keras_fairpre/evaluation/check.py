"""Check a trained converter: give a verdict with its reason, or refuse a collapsed one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from keras_fairpre.errors import FitError
from keras_fairpre.evaluation.fairness import FairnessEvaluator, Verdict
from keras_fairpre.evaluation.split import Split, move_to_parity
from keras_fairpre.evaluation.verdicts import mask_measurable_pairs
from keras_fairpre.schema import CategoryColumn
from keras_fairpre.schema.group_probabilities import ASSUMPTION
from keras_fairpre.serialization.check_result import MET, MISSED, NO_GOAL, TOO_FEW_ROWS, CheckResult

_MIN_COLLAPSE_ROWS = 500  # to tell a collapse from bad luck


def build_check_result(
    split: Split,
    fairness: FairnessEvaluator,
    before: np.ndarray,
    after: np.ndarray,
    changed: np.ndarray,
    diagnose: Callable[[], list[str]],
    **fields: Any,
) -> CheckResult:
    """The check of a fit.

    Args:
        split: The fit's split.
        fairness: Holds the rows that were scored: the held-out ones, then any other folds'.
        before, after: The scores of models trained afresh on original and on converted rows.
        changed: The change in each held-out row, and then in the first training rows.
        diagnose: Lists the causes of a miss.
        **fields: Further fields of the result.
    """
    schema, settings = split.schema, split.settings
    _reject_lost_accuracy(fairness, before, after)
    verdict = Verdict(NO_GOAL, "The fairness weight was fixed, so the fit did not steer to a goal.")
    result, reason = fairness.decide_verdict(after) if settings.has_goal else verdict
    if result == MISSED:
        reason += f" In the way: {'; '.join(diagnose())}.{_suggest_positive(fairness, after)}"
    elif result == TOO_FEW_ROWS:
        reason += " Add rows, or merge small groups."
    names, groups = schema.groups.names, np.r_[split.held_out.groups, split.train.groups]
    sizes, measured = np.bincount(groups, minlength=len(names)), groups[: len(changed)]
    by_group = np.bincount(measured, changed, len(names))
    by_group /= np.bincount(measured, minlength=len(names)).clip(1)
    has_ratio_goal = settings.has_goal and settings.has_ratio_goal
    return CheckResult(
        verdict=result,
        reason=reason,
        criterion=settings.criterion,
        within=schema.within,
        conditions=schema.format_conditions(settings.get_criterion()),
        max_gap=settings.max_gap if settings.has_goal else None,
        min_impact_ratio=settings.min_impact_ratio if has_ratio_goal else None,
        measure="AUC" if schema.class_count else "R²",
        training_rows=len(split.train),
        held_out_rows=len(fairness.rows),
        before=fairness.compute_metrics(before),
        after=fairness.compute_metrics(after),
        changed_by_group=dict(zip(names, by_group.tolist(), strict=True)),
        group_rows=dict(zip(names, sizes.tolist(), strict=True)),
        notes=[*split.notes, *_describe_data(split, fairness, after)],
        **fields,
    )


def is_worse_than_nothing(check: CheckResult) -> bool:
    """Whether a conversion that misses its goals lost accuracy, and brought no goal nearer."""
    before, after = check.before, check.after
    if check.verdict != MISSED or before.gap is None or after.gap is None:
        return False
    old, new = (m.impact_ratio.value if m.impact_ratio else 0 for m in (before, after))
    lifts_ratio = old < min(new, check.min_impact_ratio or 0) and after.gap <= (check.max_gap or 0)
    is_less_accurate = (after.accuracy or 0) < (before.accuracy or 0)
    return is_less_accurate and after.gap >= before.gap and not lifts_ratio


def _suggest_positive(fairness: FairnessEvaluator, scores: np.ndarray) -> str:
    """Advice for a miss at only one end of the score, or an empty string."""
    schema, settings = fairness.rows.schema, fairness.settings
    if settings.positive is not None or not settings.has_ratio_goal or schema.class_count > 2:
        return ""
    for label in (
        schema.target.labels if isinstance(schema.target, CategoryColumn) else ("low", "high")
    ):
        one_end = replace(fairness, settings=replace(settings, positive=label))
        if one_end.decide_verdict(scores).result == MET:
            return f" If only {label!r} is ever selected, set `positive` to that: its end meets the goals."
    return ""


def _describe_data(split: Split, fairness: FairnessEvaluator, scores: np.ndarray) -> list[str]:
    schema, notes = split.schema, []
    if count := split.unused_row_count:
        name = schema.target.name
        notes.append(f"{count:,} rows have no usable {name!r}, group or weight, and were left out.")
    notes += [ASSUMPTION] * schema.groups.is_estimated
    for column in schema.groups.columns:
        levels = range(len(column.shares))
        share = sum(column.shares[k] for k in levels if column.format_level(k) == "(missing)")
        if share:
            notes.append(f"{column.name!r} is missing in {share:.1%} of rows; they form a group.")
    is_small = ~mask_measurable_pairs(fairness.compute_gaps(scores), bool(schema.within))
    if is_small.any():
        notes.append(
            f"{is_small.sum()} of {len(is_small)} comparisons within segments have too few held-out "
            "rows to show that the goal is met there."
        )
    return notes


def _reject_lost_accuracy(
    fairness: FairnessEvaluator, before: np.ndarray, after: np.ndarray
) -> None:
    """Parity itself may cost most of the accuracy, so compare with what it leaves."""
    attainable = fairness.compute_accuracy(move_to_parity(before, fairness.rows))
    achieved = fairness.compute_accuracy(after)
    baseline = 0.5 if fairness.rows.schema.class_count else 0.0
    if attainable is None or achieved is None or len(fairness.rows) < _MIN_COLLAPSE_ROWS:
        return
    if attainable - baseline > 0.1 and achieved - baseline < 0.25 * (attainable - baseline):
        raise FitError(
            f"The fit collapsed: a fresh model scores {achieved:.2f}, where {attainable:.2f} "
            "is possible at parity. Lower `fairness_weight`, raise `max_gap`, or try another `seed`."
        )
