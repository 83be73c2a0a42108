"""The most accurate ranking that meets limits on the gaps and doesn't read the group.

At each selection rate, the optimum selects a row if its label's probability exceeds a threshold
plus a price for each subgroup that the row may belong to. The prices are the dual variables of a
convex problem. A row's rank is the share of the selection rates that select it.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

_MIN_WIDTH = 0.03  # of a threshold's ramp, in standard deviations of the probability
_ITERATIONS = 100, 30  # from zero, and from an earlier solution


def clip_to_unit(values: np.ndarray) -> np.ndarray:
    """`values` clipped to [0, 1]. Tensors also work."""
    return (abs(values) - abs(values - 1) + 1) / 2


def list_selection_shares(count: int) -> np.ndarray:
    """The share of rows above each of `count` thresholds, in descending order."""
    return 1 - (np.arange(count) + 0.5) / count


def estimate_auc(probabilities: np.ndarray, scores: np.ndarray) -> float:
    """The AUC of `scores` if the `probabilities` are true, both [rows, outputs]; a mean over those."""
    means, ranks = probabilities.mean(0), scores.argsort(0).argsort(0) / len(scores)
    covariances = ((probabilities - means) * ranks).mean(0)
    return float(0.5 + (covariances / (means * (1 - means)).clip(1e-9)).mean())


class RankPlan(NamedTuple):
    """Maps estimates to fair scores. The methods' arguments may be tensors.

    `probabilities` has shape [rows, outputs], and `memberships` [rows, subgroups].
    """

    thresholds: np.ndarray  # [outputs, thresholds]
    widths: np.ndarray  # [outputs, thresholds]: of the ramps that stand for steps
    prices: np.ndarray  # [subgroups, outputs, thresholds]
    logits: np.ndarray  # [outputs, thresholds + 1]: the fair score at evenly spaced ranks

    def compute_selection(self, probabilities: np.ndarray, memberships: np.ndarray) -> np.ndarray:
        """[rows, outputs * thresholds]: from 0 to 1, how far each threshold selects each row."""
        prices = memberships @ self.prices.reshape(len(self.prices), -1)
        margins = probabilities @ self._repeater - prices - self.thresholds.ravel()
        return clip_to_unit(margins / self.widths.ravel() + 0.5)

    def compute_ranks(self, probabilities: np.ndarray, memberships: np.ndarray) -> np.ndarray:
        """[rows, outputs]: from 0 to 1."""
        mean = self._repeater.T / self.thresholds.shape[1]
        return self.compute_selection(probabilities, memberships) @ mean

    def compute_logits(self, probabilities: np.ndarray, memberships: np.ndarray) -> np.ndarray:
        """[rows, outputs]: the fair scores."""
        count = self.thresholds.shape[1]
        positions = self.compute_ranks(probabilities, memberships) @ (count * self._repeater)
        steps = clip_to_unit(positions - np.arange(self.thresholds.size, dtype=float) % count)
        return steps @ (self._repeater * np.diff(self.logits).ravel()).T + self.logits[:, 0]

    @property
    def _repeater(self) -> np.ndarray:
        return np.kron(np.eye(len(self.thresholds)), np.ones(self.thresholds.shape[1]))


class RankSolver:
    """Finds a `RankPlan` for a sample of rows. Each solution starts from the last.

    Args:
        probabilities, memberships: As in `RankPlan`.
        contrasts: Shape [subgroups, constraints]. The mean over all rows of a column of
            `memberships @ contrasts`, times the selection, is a group's excess selection rate.
        threshold_count: The resolution of the ranks.
    """

    def __init__(
        self,
        probabilities: np.ndarray,
        memberships: np.ndarray,
        contrasts: np.ndarray,
        threshold_count: int,
    ) -> None:
        self.probabilities, self.memberships = probabilities, memberships
        self.shares = list_selection_shares(threshold_count)
        self._spreads = (memberships @ contrasts).std(0).clip(1e-6)[:, None, None]
        self._contrasts = contrasts / self._spreads.ravel()  # so that all prices have one scale
        self._scales = probabilities.std(0).clip(1e-4)[:, None]
        edges = np.linspace(0.005, 0.995, threshold_count + 1)
        self.quantiles = np.quantile(probabilities, edges, axis=0).T
        self._widths = 2 * np.diff(self.quantiles) + _MIN_WIDTH * self._scales
        self._thresholds = np.quantile(probabilities, 1 - self.shares, axis=0).T
        # Each constraint's upper and lower bound have a variable, and then each threshold has one.
        self._variables = np.zeros((2 * contrasts.shape[1] + 1, *self._widths.shape))

    def build_plan(self, logits: np.ndarray) -> RankPlan:
        """The plan of the last solution, which at first has no prices."""
        duals, moves = np.split(self._variables * self._widths**0.5, [-1])
        prices = np.tensordot(self._contrasts, np.subtract(*np.split(duals, 2)), 1)
        return RankPlan(self._thresholds + moves[0], self._widths, prices, logits)

    def compute_selection(self) -> np.ndarray:
        """`RankPlan.compute_selection`, for the sample."""
        plan = self.build_plan(self.quantiles)
        return plan.compute_selection(self.probabilities, self.memberships)

    def compute_excess(self) -> np.ndarray:
        """[constraints, outputs, thresholds]: the excess selection rates that the plan expects."""
        excess = (self.memberships @ self._contrasts).T @ self.compute_selection()
        return excess.reshape(-1, *self._widths.shape) * self._spreads / len(self.memberships)

    def compute_ranks(self) -> np.ndarray:
        """`RankPlan.compute_ranks`, for the sample."""
        return self.build_plan(self.quantiles).compute_ranks(self.probabilities, self.memberships)

    def solve(self, lows: np.ndarray, highs: np.ndarray, max_price: float) -> None:
        """Hold the excess between `lows` and `highs`, which have its shape.

        A price stays under `max_price` standard deviations of the probability, and less in the
        tails, so limits that can't be met give the nearest ranking at that price.
        """
        widths, shape = self._widths, self._variables.shape
        # float32 halves the time, and the sums are accumulated in float64.
        features = np.c_[self.memberships @ self._contrasts, np.ones(len(self.memberships))]
        features = features.astype("float32")
        start = (self.probabilities[:, :, None] - self._thresholds) / widths + 0.5
        start = start.reshape(len(start), -1).astype("float32")
        costs = np.vstack(
            [highs / self._spreads, -lows / self._spreads, [self.shares + 0 * widths]]
        )

        def compute_objective(variables: np.ndarray) -> tuple[float, np.ndarray]:
            values = variables.reshape(shape) * widths**0.5
            slopes = np.vstack([np.subtract(*np.split(values[:-1], 2)), values[-1:]]) / widths
            margins = start - features @ slopes.reshape(len(slopes), -1).astype("float32")
            selection = margins.clip(0, 1)
            surplus = (selection * (margins - selection / 2)).mean(0, float) @ widths.ravel()
            means = (features.T @ selection / len(features)).reshape(slopes.shape)
            gradient = costs - np.vstack([means[:-1], -means[:-1], means[-1:]])
            return surplus + (values * costs).sum(), (gradient * widths**0.5).ravel()

        limits = 2 * max_price * self._scales * np.sqrt(self.shares * (1 - self.shares) / widths)
        bounds = np.stack([np.zeros(shape), np.broadcast_to(limits, shape)], -1)
        bounds[-1] = -np.inf, np.inf
        options = {"maxiter": _ITERATIONS[bool(self._variables.any())], "ftol": 0, "gtol": 3e-5}
        self._variables = minimize(
            compute_objective,
            self._variables.clip(*np.moveaxis(bounds, -1, 0)).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds.reshape(-1, 2),
            options=options,
        ).x.reshape(shape)
