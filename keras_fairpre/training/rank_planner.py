"""Turn the owner's goals into a `RankPlan`, and correct it by the scores of retrained models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from keras_fairpre.metrics.fair_ranks import RankPlan, RankSolver, estimate_auc
from keras_fairpre.schema import EncodedTable, sample_systematically
from keras_fairpre.settings import Settings
from keras_fairpre.training.targets import GapTargets

MIN_PROBABILITY = 2e-3  # a downstream model can't tell lower ones apart
CERTAIN_PROBABILITY = 0.02
_PRICE_FACTOR = 0.85
_STALLED_SHARE, _STALLED_GAP = 0.85, 1.5  # of the last excess, and of the goal


@dataclass(frozen=True)
class PlanConfig:
    """The tuned numbers of a `RankPlanner`."""

    goal_share: float = 0.9  # of `max_gap`; new rows differ by sampling error
    unlearned_share: float = 0.25  # of the gap; a retrained model follows a plan only in part
    correction_weights: tuple[float, ...] = (
        1,
        0.8,
        0.7,
        0.5,
    )  # one round each; later ones are noisy
    min_gain: float = 0.5
    max_price: float = 1.5
    min_kept_accuracy: float = 0.4  # of the AUC above 0.5; a model with less serves nobody
    tail_spread: float = 0.15  # evens out the fair scores, or a model ranks the tails by noise
    sharpness: float = 1.0  # scales the fair logits
    full_gap: float = 0.2  # the last two apply in proportion to a smaller gap to close
    sample_cells: int = 600_000  # rows times thresholds and constraints
    sample_rows: tuple[int, int] = (2000, 16_000)


class RankPlanner:
    """Plans for training rows, from estimates that read only their features.

    Args:
        rows: The rows, in random order.
        settings: The goals.
        probabilities: Of the label, of shape [rows, outputs].
        memberships: The probability of each subgroup, of shape [rows, subgroups].
        threshold_count: The resolution of the ranks.
        config: The tuned numbers.
    """

    def __init__(
        self,
        rows: EncodedTable,
        settings: Settings,
        probabilities: np.ndarray,
        memberships: np.ndarray,
        threshold_count: int,
        config: PlanConfig,
    ) -> None:
        self._rows, self._settings, self.config = rows, settings, config
        self._targets = GapTargets.from_settings(
            settings, rows.schema, config.goal_share * settings.max_gap
        )
        width = probabilities.shape[1] * threshold_count + memberships.shape[1]
        count = min(np.clip(config.sample_cells // width, *config.sample_rows), len(rows))
        sample = sample_systematically(rows.weights, count)
        contrasts, self._shares = self._build_contrasts(memberships[sample].mean(0))
        self._solver = RankSolver(
            probabilities[sample], memberships[sample], contrasts, threshold_count
        )
        self._probabilities, self._original_auc = probabilities, self._estimate_auc()
        self._original_excess = excess = self._solver.compute_excess()
        self._offsets, self._original_gap = config.unlearned_share * excess, self._to_gap(excess)
        self._min_auc = 0.5 + config.min_kept_accuracy * (self._original_auc - 0.5)
        self._max_price = config.max_price
        self._measurements: list[np.ndarray] = []
        self._solve()
        while self._estimate_auc() < self._min_auc and self._max_price > 0.01:
            self._max_price *= _PRICE_FACTOR
            self._solve()

    @property
    def plan(self) -> RankPlan:
        """The latest plan."""
        config, quantiles = self.config, self._solver.quantiles
        need = np.clip((self._original_gap - self._settings.max_gap) / config.full_gap, 0, 1)
        even = np.linspace(quantiles[:, 0], quantiles[:, -1], quantiles.shape[1]).T
        scores = quantiles + need * config.tail_spread * (even - quantiles)
        logits = logit(scores.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        centres = logit(scores.mean(1, keepdims=True).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        return self._solver.build_plan(logits + need * (config.sharpness - 1) * (logits - centres))

    def correct(self, model_scores: Sequence[tuple[np.ndarray, float]], weight: float) -> None:
        """Move the plan against the mean excess that some models show beyond their bounds.

        Args:
            model_scores: Each of shape [rows, outputs], with NaN for rows to leave out; and its
                weight in the mean. The first is of rows that its model did not train on.
            weight: Of this measurement, from 0 to 1.
        """
        arrays, weights = zip(*model_scores, strict=True)
        measured = np.average([self._measure_excess(scores) for scores in arrays], 0, weights)
        planned = self._solver.compute_excess()
        self._measurements.append(measured)
        # A model that followed only part of the plan's move needs a longer step.
        asked, made = (self._original_excess - excess for excess in (planned, measured))
        gain = np.clip(
            (asked * made).sum() / (np.square(asked).sum() + 1e-12), self.config.min_gain, 1
        )
        self._offsets += weight / gain * (measured - planned - self._offsets)
        is_scored = ~np.isnan(arrays[0][:, 0])
        if estimate_auc(self._probabilities[is_scored], arrays[0][is_scored]) < self._min_auc:
            self._max_price *= _PRICE_FACTOR
        self._solve()

    def reset_if_stalled(self) -> bool:
        """Start again, and return True, if a correction left a wide gap among certain rows as it was."""
        first, second = (np.abs(excess) for excess in self._measurements[-2:])
        centres = (self._solver.quantiles[:, 1:] + self._solver.quantiles[:, :-1]) / 2
        is_certain = np.minimum(centres, 1 - centres) < CERTAIN_PROBABILITY
        is_stalled = is_certain & (second > _STALLED_SHARE * first)
        if (
            self._to_gap(self._measurements[-1] * is_stalled)
            < _STALLED_GAP * self._settings.max_gap
        ):
            return False
        self._offsets = np.where(is_certain, 0, self._offsets)
        self._solve()
        return True

    def _solve(self) -> None:
        bounds = self._compute_bounds()
        self._solver.solve(-bounds - self._offsets, bounds - self._offsets, self._max_price)

    def _estimate_auc(self) -> float:
        return estimate_auc(self._solver.probabilities, self._solver.compute_ranks())

    def describe_trade_off(self) -> str:
        """The estimated cost of the latest plan, as a sentence."""
        auc, gap = self._estimate_auc(), self._to_gap(self._solver.compute_excess())
        measure = "an AUC" if self._rows.schema.class_count else "an AUC, for the upper half,"
        text = (
            f"Estimated before training: a model that doesn't read the group can go from {measure} of "
            f"{self._original_auc:.2f} at a gap of {self._original_gap:.2f} to {auc:.2f} at {gap:.2f}."
        )
        if gap > self._settings.max_gap:
            text += (
                " The features predict the group too weakly to meet the goal at a usable accuracy."
            )
        return text

    def _build_contrasts(self, subgroup_shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[subgroups, comparisons * groups]; and each group's share, [comparisons, groups]."""
        comparisons, count = self._targets.comparisons, len(self._rows.schema.groups.combinations)
        assert comparisons is not None
        own, pooled = (np.kron(comparisons, m) for m in (np.eye(count), np.ones((count, count))))
        own_shares, pooled_shares = ((subgroup_shares @ m).clip(1e-9) for m in (own, pooled))
        shares = (own_shares / pooled_shares).reshape(-1, count)
        return own / own_shares - pooled / pooled_shares, shares

    def _to_gap(self, excess: np.ndarray) -> float:
        gaps = np.ptp(excess.reshape(*self._shares.shape, -1), axis=1)
        return float(gaps.max() / self._rows.schema.groups.reliability)

    def _compute_bounds(self) -> np.ndarray:
        """The largest excess of each group at which every pair meets its target."""
        solver, targets, shares = self._solver, self._targets, self._shares
        assert targets.comparisons is not None
        members = solver.memberships @ np.repeat(targets.comparisons, shares.shape[1], 0)
        rates = (members / members.sum(0).clip(1e-9)).T @ solver.compute_selection()
        rates = rates.reshape(len(shares), 1, len(solver.quantiles), -1).astype("float32")
        gaps = np.asarray(targets.compute_targets(np.float32(targets.gap), rates))
        # No ratio is held beyond the least selection rate, where a price would only follow noise.
        is_beyond = np.minimum(rates, 1 - rates) < 0.75 * targets.min_selection_rate
        gaps = np.where(is_beyond, np.maximum(gaps, targets.gap / 2), gaps)
        rests = np.sort(1 - shares)
        bounds = gaps * ((1 - shares) / rests[:, -2:].sum(1, keepdims=True))[..., None, None]
        # A small group's excess is mostly noise, as is any that a price on it would remove.
        sizes = self._count_rows(len(shares))[..., None, None]
        noise = np.sqrt(rates * (1 - rates) / sizes.clip(1)) * (1 - shares)[..., None, None]
        return np.maximum(bounds, noise).reshape(self._offsets.shape)

    def _count_rows(self, comparison_count: int) -> np.ndarray:
        """[comparisons, groups]."""
        counts = self._encode_subgroups().sum(0).reshape(-1, self._shares.shape[1])
        assert self._targets.comparisons is not None
        return (self._targets.comparisons.T @ counts).reshape(comparison_count, -1)

    def _encode_subgroups(self) -> np.ndarray:
        """[rows, subgroups]: each row's weight in each subgroup, with a mean weight of 1."""
        rows, criterion = self._rows, self._settings.get_criterion()
        members = np.zeros((len(rows), rows.schema.count_strata(criterion), self._shares.shape[1]))
        members[np.arange(len(rows)), rows.get_strata(criterion)] = rows.get_memberships()
        return members.reshape(len(rows), -1) * (rows.weights / rows.weights.mean())[:, None]

    def _measure_excess(self, scores: np.ndarray) -> np.ndarray:
        is_scored = ~np.isnan(scores[:, 0])
        members, weights = self._encode_subgroups()[is_scored], self._rows.weights[is_scored]
        scores = scores[is_scored]
        order = scores.argsort(0, stable=True)  # the rows' random order splits ties
        ranks = np.empty(scores.shape)
        np.put_along_axis(ranks, order, weights[order].cumsum(0) / weights.sum(), 0)
        selection = (ranks[:, :, None] > 1 - self._solver.shares).reshape(len(ranks), -1)
        excess = self._build_contrasts(members.mean(0))[0].T @ (members.T @ selection) / len(ranks)
        is_present = self._count_rows(len(self._shares)).reshape(-1, 1) >= 1
        return (self._rows.schema.groups.reliability * is_present * excess).reshape(
            self._offsets.shape
        )
