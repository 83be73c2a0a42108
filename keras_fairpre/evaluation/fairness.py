"""Measure a model's scores against the owner's goals: for the check, the audit and monitoring."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from keras_fairpre.evaluation import verdicts
from keras_fairpre.metrics.accuracy import compute_accuracy
from keras_fairpre.metrics.gaps import PairGaps, compute_pair_gaps
from keras_fairpre.metrics.ratios import PairRatios, compute_pair_ratios, list_selection_rates
from keras_fairpre.schema import EncodedTable
from keras_fairpre.serialization.check_result import MET, MISSED, EvaluationMetrics, ImpactRatio
from keras_fairpre.settings import Settings
from keras_fairpre.settings.criteria import Criterion

_Z_95 = 1.96


class Verdict(NamedTuple):
    """`result` is "met", "missed" or "too few rows"."""

    result: str
    reason: str


@dataclass(frozen=True, eq=False)
class FairnessEvaluator:
    """Compares groups' scores. Every `scores` has shape [len(rows), outputs].

    Attributes:
        rows: Their groups, labels and weights are read, and the columns of `within`.
        settings: The goals.
        design_effect: The factor of every variance, for rows that are not independent.
        group_codes: The groups to compare, in ascending order. None compares all of the schema's.
        has_decisions: Whether scores have two values, so that the ratio is held at their own rate.
    """

    rows: EncodedTable
    settings: Settings
    design_effect: float = 1.0
    group_codes: np.ndarray | None = None
    has_decisions: bool = False

    def select_rows(self, rows: np.ndarray) -> FairnessEvaluator:
        """The evaluator of some of the rows."""
        return replace(self, rows=self.rows[rows])

    def compute_gaps(self, scores: np.ndarray, criterion: Criterion | None = None) -> PairGaps:
        """The gaps within strata, under the owner's criterion unless another is given."""
        strata = self.rows.get_compared_strata(criterion or self.settings.get_criterion())
        return self._compute_gaps(scores, strata)

    def compute_overall_gaps(self, scores: np.ndarray) -> PairGaps:
        """The gaps as if `within` named no column."""
        criterion = self.settings.get_criterion()
        strata = self.rows.get_compared_strata(criterion)
        bands = self.rows.schema.get_stratum_bands(criterion)[strata]
        return self._compute_gaps(scores, np.where(strata < 0, -1, bands))

    def _compute_gaps(self, scores: np.ndarray, strata: np.ndarray) -> PairGaps:
        rows, codes = self.rows, self.group_codes
        codes = np.arange(len(rows.schema.groups.combinations)) if codes is None else codes
        groups, weights = np.searchsorted(codes, rows.groups), rows.sample_weight
        memberships = rows.memberships[:, codes] if rows.schema.groups.is_estimated else None
        pairs = compute_pair_gaps(
            scores, groups, strata, len(codes), self.design_effect, weights, memberships
        )
        return pairs._replace(groups=codes[pairs.groups])

    def compute_ratios(self, scores: np.ndarray) -> PairRatios:
        """The impact ratios within strata, at each end of the score that may be selected."""
        rows, settings = self.rows, self.settings
        rates = None if self.has_decisions else list_selection_rates(settings.min_selection_rate)
        strata = rows.get_compared_strata(settings.get_criterion())
        ends = rows.schema.mask_selected_ends(settings.positive)
        memberships = rows.memberships if rows.schema.groups.is_estimated else None
        return compute_pair_ratios(
            scores,
            rows.groups,
            strata,
            rates,
            ends,
            rows.sample_weight,
            self.design_effect,
            memberships,
        )

    def compute_accuracy(self, scores: np.ndarray) -> float | None:
        """The AUC or R², or None if the labels are constant."""
        rows = self.rows
        return compute_accuracy(rows.schema.class_count, rows.labels, scores, rows.sample_weight)

    def find_lowest_ratio(self, scores: np.ndarray) -> ImpactRatio | None:
        """The lowest impact ratio, if the criterion has one and two groups are large enough."""
        if not self.settings.get_criterion().equalizes_rates:
            return None
        if not len((ratios := self.compute_ratios(scores)).ratio):
            return None
        return self._describe_ratio(ratios, verdicts.find_lowest_ratio(ratios, self._is_segmented))

    def compute_metrics(self, scores: np.ndarray) -> EvaluationMetrics:
        """The accuracy, the largest gap and the lowest impact ratio."""
        pairs, accuracy = self.compute_gaps(scores), self.compute_accuracy(scores)
        pair = verdicts.find_largest_gap(pairs, self._is_segmented)
        overall = self.compute_overall_gaps(scores).gap.max() if self._is_segmented else np.nan
        others = self.find_lowest_ratio(scores), None if np.isnan(overall) else float(overall)
        if np.isnan(gap := float(pairs.gap[pair])):
            return EvaluationMetrics(accuracy, None, None, [], *others)
        names = self._get_names(pairs.groups[pair])
        return EvaluationMetrics(accuracy, gap, float(pairs.margin[pair]), names, *others)

    def decide_verdict(self, scores: np.ndarray) -> Verdict:
        """The verdict on all goals together, with the reasons of those that decide it."""
        settings = self.settings
        parts = [
            self._judge_gaps("gap", self.compute_gaps(scores), settings.max_gap, self._is_segmented)
        ]
        if (goal := settings.max_overall_gap) is not None:
            parts.append(self._judge_gaps("overall gap", self.compute_overall_gaps(scores), goal))
        if settings.has_ratio_goal:
            parts.append(self._judge_ratios(self.compute_ratios(scores)))
        result = verdicts.combine_verdicts([part.result for part in parts])
        reasons = [part.reason for part in parts if part.result == result]
        if result == MET:
            return Verdict(MET, f"Allowing for sampling noise, {' and '.join(reasons)}.")
        return Verdict(result, " ".join(reasons))

    def _judge_gaps(self, name: str, pairs: PairGaps, goal: float, within: bool = False) -> Verdict:
        result = verdicts.decide_verdict(pairs, goal, within)
        if result == MET:
            return Verdict(MET, f"the {name} is at most {goal:g}")
        if result == MISSED:
            pair = int(np.nanargmax(verdicts.compute_excess(pairs)))
            names, gap = " and ".join(self._get_names(pairs.groups[pair])), pairs.gap[pair]
            return Verdict(
                result, f"The {name} between {names}, {gap:.3f}, is above the goal of {goal:g}."
            )
        pair = int(np.where(verdicts.mask_measurable_pairs(pairs, within), pairs.noise, 0).argmax())
        scope = self.rows.schema.format_conditions(self.settings.get_criterion())
        return Verdict(
            result,
            f"The rows can't tell whether the {name} is at most {goal:g}: the smaller of "
            f"{' and '.join(self._get_names(pairs.groups[pair]))} has "
            f"{pairs.min_row_counts[pair]:,.0f}{f', given {" and ".join(scope)}' if scope else ''}.",
        )

    def _judge_ratios(self, ratios: PairRatios) -> Verdict:
        goal = self.settings.min_impact_ratio
        result = verdicts.decide_ratio_verdict(ratios, goal, self._is_segmented)
        if result == MET:
            return Verdict(MET, f"the impact ratio is at least {goal:g}")
        if result == MISSED:
            ratio = self._describe_ratio(
                ratios, int(verdicts.compute_ratio_bounds(ratios).argmin())
            )
            return Verdict(result, f"The impact ratio is under the goal of {goal:g}: {ratio}.")
        reason = f"The rows can't tell whether the impact ratio is at least {goal:g}"
        if len(ratios.ratio):
            index = verdicts.find_lowest_ratio(ratios, self._is_segmented)
            reason += f": it is {self._describe_ratio(ratios, index)}"
        return Verdict(result, f"{reason}.")

    def _describe_ratio(self, ratios: PairRatios, index: int) -> ImpactRatio:
        ratio, factor = ratios.ratio[index], np.exp(_Z_95 * ratios.error[index])
        return ImpactRatio(
            value=float(ratio),
            interval=[float(ratio / factor), float(min(ratio * factor, 1))],
            between=self._get_names(ratios.groups[index]),
            selection_rate=float(ratios.selection_rate[index]),
            end="highest" if ratios.is_highest[index] else "lowest",
        )

    def _get_names(self, groups: np.ndarray) -> list[str]:
        names = self.rows.schema.groups.names
        return [names[group] for group in groups]

    @property
    def _is_segmented(self) -> bool:
        return bool(self.rows.schema.within)
