"""The result of a fit's check."""

from dataclasses import dataclass, field

import numpy as np

from keras_fairpre.errors import format_values
from keras_fairpre.schema.records import Record

MET, MISSED, TOO_FEW_ROWS, NO_GOAL = "met", "missed", "too few rows", "no goal"


@dataclass(frozen=True)
class ImpactRatio:
    """The selection rate of the first group `between` over the second's, with its 95% interval."""

    value: float
    interval: list[float]
    between: list[str]
    selection_rate: float
    end: str  # whether the "highest" or the "lowest" scores are selected

    def __str__(self) -> str:
        return (
            f"{self.value:.2f} ({self.interval[0]:.2f} to {self.interval[1]:.2f}), for "
            f"{' over '.join(self.between)} in the {self.end} {self.selection_rate:.0%} of scores"
        )


@dataclass(frozen=True)
class EvaluationMetrics:
    """A fresh model's results on held-out rows. None marks what can't be estimated."""

    accuracy: float | None
    gap: float | None
    margin: float | None
    between: list[str]
    impact_ratio: ImpactRatio | None = None  # the lowest; None unless the criterion is independence
    overall_gap: float | None = None  # only with `within`

    def format_summary(self) -> str:
        """The gap and the impact ratio, as a phrase."""
        gap = "an unknown gap" if self.gap is None else f"a gap of {self.gap:.3f}"
        ratio = self.impact_ratio
        return f"{gap} and an impact ratio of {ratio.value:.2f}" if ratio else gap


@dataclass(frozen=True)
class Segment:
    """The rows with one value of a feature, and their gap before and after conversion."""

    segment: str
    rows: int
    between: list[str]
    original: float
    converted: float
    margin: float

    def __str__(self) -> str:
        return (
            f"Where {self.segment}, the gap between {' and '.join(self.between)} grew from "
            f"{self.original:.1%} to {self.converted:.1%}."
        )


@dataclass(frozen=True)
class ColumnSubset:
    """The metrics of a boosting model trained on converted rows, less the columns `dropped`."""

    dropped: list[str]
    metrics: EvaluationMetrics

    def __str__(self) -> str:
        summary = self.metrics.format_summary()
        return f"A model trained without {format_values(self.dropped)} had {summary}."


@dataclass(frozen=True)
class WeightSummary:
    """The weights that `reweight` gives training rows. Their effective size is Kish's."""

    effective_share: float
    low: float
    high: float

    @classmethod
    def from_weights(cls, weights: np.ndarray) -> WeightSummary:
        """Summarise `weights`, of shape [rows]."""
        share = weights.mean() ** 2 / np.square(weights).mean()
        return cls(float(share), float(weights.min()), float(weights.max()))

    def __str__(self) -> str:
        return (
            f"The weights run from {self.low:.2g} to {self.high:.3g}. Their effective sample size is "
            f"{self.effective_share:.0%} of the rows."
        )


@dataclass(frozen=True)
class CheckResult(Record):
    """What a model trained afresh did on held-out rows, before and after conversion."""

    verdict: str
    reason: str
    criterion: str
    max_gap: float | None
    measure: str  # "AUC" or "R²"
    training_rows: int
    held_out_rows: int
    before: EvaluationMetrics
    after: EvaluationMetrics
    upstream: EvaluationMetrics | None  # proves nothing about downstream models
    group_rows: dict[str, int]
    changed_by_group: dict[str, float]
    labels_changed: float
    changed_by_column: dict[str, float] = field(default_factory=dict)  # none for images
    model: str = "boosting model"
    within: list[str] = field(default_factory=list)
    watched: dict[str, list[float]] = field(default_factory=dict)  # gaps before and after
    # After a refit: a model trained on the earlier release, fed that release and then this one.
    earlier_before: EvaluationMetrics | None = None
    earlier_after: EvaluationMetrics | None = None
    notes: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)  # what the gap holds fixed, as text
    min_impact_ratio: float | None = None
    worst_segment: Segment | None = None  # None if no segment's gap grew beyond noise
    worst_subset: ColumnSubset | None = None
    weights: WeightSummary | None = None

    def __str__(self) -> str:
        gap = f"gap given {' and '.join(self.conditions)}" if self.conditions else "gap"
        lines = [
            f"A {self.model} trained afresh, scored on {self.held_out_rows:,} held-out rows:",
            f"  {'':8}{self.measure:8}{gap} (95% interval)",
            _format_metrics("before", self.before),
            _format_metrics("after", self.after),
        ]
        if (old := self.before.impact_ratio) and (new := self.after.impact_ratio):
            lines.append(f"The lowest impact ratio went from {old.value:.2f} to {new}.")
        if None not in (gaps := (self.before.overall_gap, self.after.overall_gap)):
            lines.append(f"The overall gap went from {gaps[0]:.3f} to {gaps[1]:.3f}.")
        if self.earlier_before and self.earlier_after:
            lines += [
                "One trained on the earlier converter's rows, and fed each converter's:",
                _format_metrics("earlier", self.earlier_before),
                _format_metrics("this", self.earlier_after),
            ]
        lines += [
            f"Watched: the gap by {k} went from {a:.3f} to {b:.3f}."
            for k, (a, b) in self.watched.items()
        ]
        if any(self.changed_by_column.values()):
            lines += ["Cells changed, by column:", *_format_shares(self.changed_by_column)]
        if any(self.changed_by_group.values()):
            shares = {
                f"{k} ({n:,} rows)": self.changed_by_group[k] for k, n in self.group_rows.items()
            }
            title = "Cells changed" if self.changed_by_column else "Mean change of a pixel"
            lines += [f"{title}, by group:", *_format_shares(shares)]
        if self.weights:
            lines.append(str(self.weights))
        if self.labels_changed:
            lines.append(f"Training labels changed: {self.labels_changed:.1%}")
        lines += [f"Note: {note}" for note in self.notes]
        lines.append(f"Verdict: {self.verdict}. {self.reason}")
        return "\n".join([*lines, *self.describe_worst_cases()])

    def describe_worst_cases(self) -> list[str]:
        """A sentence for the segment that worsened most, and one for the worst subset of columns."""
        cases = {"segment": self.worst_segment, "subset of columns tried": self.worst_subset}
        return [f"Worst {name}: {case}" for name, case in cases.items() if case]


def _format_metrics(title: str, metrics: EvaluationMetrics) -> str:
    accuracy = "-" if metrics.accuracy is None else f"{metrics.accuracy:.3f}"
    gap = (
        "can't be estimated" if metrics.gap is None else f"{metrics.gap:.3f} ± {metrics.margin:.3f}"
    )
    pair = f", between {' and '.join(metrics.between)}" if metrics.between else ""
    return f"  {title:8}{accuracy:8}{gap}{pair}"


def _format_shares(shares: dict[str, float], max_count: int = 40) -> list[str]:
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    width = max(len(name) for name, _ in ranked[:max_count])
    lines = [f"  {name:{width}}  {share:6.1%}" for name, share in ranked[:max_count]]
    return [*lines, f"  and {len(ranked) - max_count} more"] if len(ranked) > max_count else lines
