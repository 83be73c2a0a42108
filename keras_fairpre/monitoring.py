"""Judge a deployed model's scores or decisions against a converter's goals, by period."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import NamedTuple

import numpy as np
import pandas as pd

import keras_fairpre as kf
from keras_fairpre.errors import InputError, format_values, require_columns
from keras_fairpre.evaluation.fairness import FairnessEvaluator, Verdict
from keras_fairpre.io.output import StrPath, stage_output
from keras_fairpre.metrics.gaps import MIN_GROUP_ROWS, mask_large_groups
from keras_fairpre.runtime.metadata import read_metadata
from keras_fairpre.schema import (
    EncodedTable,
    Schema,
    cells,
    encode_table,
    find_positive_class,
    parse_times,
    to_pandas,
)
from keras_fairpre.schema.kinds import infer_kind
from keras_fairpre.serialization.check_result import TOO_FEW_ROWS, EvaluationMetrics
from keras_fairpre.serialization.model_directory import ConverterMetadata
from keras_fairpre.settings import PERIODS, Settings

MAX_PERIODS = 1000
_MAX_LABEL_SPELLINGS = 10_000  # more values are scores, and matching each to a label is slow
_BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


class PeriodResult(NamedTuple):
    """One period's metrics and verdict."""

    row_count: int
    metrics: EvaluationMetrics
    verdict: Verdict


@dataclass(frozen=True)
class MonitoringReport:
    """The result of `monitor_scores`. `periods` are in the order of time."""

    settings: Settings
    periods: Mapping[str, PeriodResult]
    notes: list[str]

    @property
    def verdict(self) -> str:
        """The latest verdict of "met" or "missed", since the newest period may be incomplete."""
        return self._get_deciding_period()[1].verdict.result

    def to_frame(self) -> pd.DataFrame:
        """A row for each period. Bounds are of 95% intervals, and NaN can't be estimated."""
        rows = {}
        for name, (row_count, metrics, verdict) in self.periods.items():
            ratio, gap = metrics.impact_ratio, np.array(metrics.gap, float)
            gaps = (gap + np.array([0, -1, 1]) * (metrics.margin or 0)).clip(0, 1)
            ratios = [ratio.value, *ratio.interval] if ratio else [np.nan] * 3
            rows[name] = [row_count, *gaps, *ratios, verdict.result]
        bounds = [f"{key}{end}" for key in ("gap", "impact_ratio") for end in ("", "_low", "_high")]
        return pd.DataFrame.from_dict(rows, "index", columns=["rows", *bounds, "verdict"])

    def to_json(self) -> str:
        """The `verdict`, the `notes`, and each of the `periods` with its metrics and reason."""
        periods = {
            name: {
                "rows": rows,
                **asdict(metrics),
                "verdict": verdict.result,
                "reason": verdict.reason,
            }
            for name, (rows, metrics, verdict) in self.periods.items()
        }
        return json.dumps(
            {"verdict": self.verdict, "notes": self.notes, "periods": periods}, indent=1
        )

    def save_chart(self, path: StrPath, overwrite: bool = False) -> None:
        """Plot the gap and the impact ratio by period. The suffix selects PNG, SVG or PDF."""
        from keras_fairpre.auditing.page import plot_periods  # noqa: PLC0415  (slow to import)

        with stage_output(path, overwrite) as draft:
            if draft.suffix.lower() not in (".png", ".svg", ".pdf"):
                raise InputError(
                    f"A chart's name must end in .png, .svg or .pdf. Received: {draft.name!r}"
                )
            plot_periods(self.to_frame(), self.settings).savefig(draft)

    def __str__(self) -> str:
        name, result = self._get_deciding_period()
        table = (
            self.to_frame()
            .dropna(axis=1, how="all")
            .to_string(float_format="{:.3f}".format, na_rep="-")
        )
        verdict = f"Verdict for {name}: {result.verdict.result}. {result.verdict.reason}"
        return "\n".join([table, *(f"Note: {note}" for note in self.notes), verdict])

    def _get_deciding_period(self) -> tuple[str, PeriodResult]:
        periods = list(self.periods.items())[::-1]
        return next((p for p in periods if p[1].verdict.result != TOO_FEW_ROWS), periods[0])


def monitor_scores(
    converter: kf.TabularConverter | kf.ImageConverter | ConverterMetadata | StrPath,
    table: pd.DataFrame,
    *,
    score: str = "score",
    time_column: str | None = None,
    period: str = "month",
    weight_column: str | None = None,
) -> MonitoringReport:
    """Give the verdict on a deployed model's real scores or decisions.

    Args:
        converter: Gives the groups and the goals: a converter, its directory, or its export.
        table: A row for each scored case, with the sensitive columns and any of `within`. A
            criterion other than independence also needs the true labels.
        score: The column of scores, which rise with the converter's `positive` class if it names
            one, or of predicted numbers. It may hold decisions: the target's labels, or 0 and 1.
        time_column: Defines the periods. None uses the converter's, or else one period.
        period: "day", "week", "month", "quarter" or "year", if `time_column` holds dates.
        weight_column: Sampling weights. None uses the converter's, if `table` has it.

    Returns:
        Each period's gap, impact ratio and verdict.
    """
    model = read_metadata(converter) if isinstance(converter, str | PathLike) else converter
    settings, schema = model.settings, replace(model.schema, id=None)
    names = [score, time_column, weight_column, settings.time_column, settings.weight_column]
    table = schema.align_column_names(to_pandas(table), list(filter(None, names)))
    time_column = time_column or (settings.time_column if settings.time_column in table else None)
    weight_column = weight_column or (
        settings.weight_column if settings.weight_column in table else None
    )
    needs_labels = bool(settings.get_criterion().condition)
    required = [*settings.sensitive, *schema.within, *[settings.target] * needs_labels]
    require_columns([*required, score, *filter(None, [time_column])], table, "monitoring reads it")
    columns = [column for column in schema.columns if column.name in required]
    rows = encode_table(schema, table, columns).read_weights(table, weight_column)
    scores, is_decision = _parse_scores(table[score], schema, settings)
    is_usable = (rows.groups >= 0) & (rows.weights > 0) & ~np.isnan(scores[:, 0])
    is_usable &= rows.has_label | (not needs_labels)
    if not is_usable.any():
        raise InputError(
            f"No row has a score in {score!r}, a known group and all that the criterion needs."
        )
    notes = []
    if count := (~is_usable).sum():
        notes.append(f"{count:,} rows lack a score, a group or a label, and are left out.")
    if schema.class_count > 2:  # only one class's score is known
        settings = replace(settings, positive=schema.format_positive(settings.positive))
    periods = pd.Series("all rows", table.index)
    if time_column is not None:
        periods = _assign_periods(table[time_column], period)
    results = {
        str(name): _judge_period(rows[indices], scores[indices], settings, is_decision)
        for name, all_indices in periods.groupby(periods.array, observed=True).indices.items()
        if len(indices := all_indices[is_usable[all_indices]])
    }
    return MonitoringReport(settings, results, notes)


def _parse_scores(column: pd.Series, schema: Schema, settings: Settings) -> tuple[np.ndarray, bool]:
    """Scores of shape [rows, outputs], NaN where missing; and whether they are decisions."""
    parsed, class_count = cells.parse_column(column), schema.class_count
    values, is_text = cells.parse_numbers(parsed)
    is_present = parsed.is_present[parsed.codes]
    may_hold_labels = class_count and len(parsed.distinct_values) <= _MAX_LABEL_SPELLINGS
    levels = schema.target.encode(parsed) if may_hold_labels else np.zeros(len(values))
    positive = find_positive_class(schema.target, settings.positive)
    if holds_labels := (levels[is_present] > 0).all():
        values = np.where(is_present, levels - 1 == positive, np.nan)
    elif is_text.any():
        values = parsed.texts.str.strip().str.lower().map(_BOOLEANS).to_numpy(float)[parsed.codes]
        if np.isnan(values[is_present]).any():
            raise InputError(
                f"The column {column.name!r} must hold numbers, booleans or the target's labels. "
                f"Received: {format_values(column[is_text].unique(), 3)}"
            )
    if class_count == 2 and positive == 0 and (holds_labels or settings.positive is not None):
        values = -values  # elsewhere, a binary score is that of the second class
    is_decision = len(np.unique(values[~np.isnan(values)])) <= 2
    return np.repeat(values[:, None], class_count if class_count > 2 else 1, 1), is_decision


def _assign_periods(column: pd.Series, period: str) -> pd.Series:
    """Each row's period, as an ordered categorical."""
    if period not in PERIODS:
        raise InputError(f"`period` must be one of {format_values(PERIODS)}. Received: {period=}")
    parsed, name = cells.parse_column(column), str(column.name)
    times, labels = parse_times(parsed, name), column.astype("str").to_numpy()
    if infer_kind(name, parsed) == "date":
        periods = pd.to_datetime(times, unit="D").to_period(PERIODS[period])
        times, labels = periods.asi8, periods.array
    _, first_rows, codes = np.unique(times, return_index=True, return_inverse=True)
    if len(first_rows) > MAX_PERIODS:
        raise InputError(
            f"{name!r} gives {len(first_rows):,} periods and the limit is {MAX_PERIODS:,}; choose a "
            "longer `period`, or a column of dates."
        )
    return pd.Series(
        pd.Categorical.from_codes(codes, [str(labels[row]) for row in first_rows], True)
    )


def _judge_period(
    rows: EncodedTable, scores: np.ndarray, settings: Settings, is_decision: bool
) -> PeriodResult:
    is_measured = mask_large_groups(rows.groups)
    if len(groups := np.unique(rows.groups[is_measured])) < 2:
        verdict = Verdict(TOO_FEW_ROWS, f"Two groups need {MIN_GROUP_ROWS} rows each.")
        return PeriodResult(len(rows), EvaluationMetrics(None, None, None, []), verdict)
    fairness, scores = (
        FairnessEvaluator(rows[is_measured], settings, 1.0, groups, is_decision),
        scores[is_measured],
    )
    metrics = replace(fairness.compute_metrics(scores), accuracy=None)
    return PeriodResult(len(rows), metrics, fairness.decide_verdict(scores))
