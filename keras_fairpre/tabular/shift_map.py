"""The parameters of a shift: their closed form, and their correction by a model's scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.utils.extmath import randomized_svd

_MIN_GROUP_SIZE = 20  # individuals; a smaller group's mean would say too much about each
_PRIOR_ROWS = 100  # a group's spread and covariance count half with this many individuals
_ROWS_PER_DIRECTION = 50  # or the stored directions would point at single rows
_MIN_VARIANCE, _COVARIANCE_RIDGE = 0.1, 0.1


class ShiftMap(NamedTuple):
    """Normal scores z become w + w·basis·mixing·basisᵀ, where w = z + slopes·z + offsets.

    Zeros change nothing.
    """

    offsets: np.ndarray  # [groups, columns]
    slopes: np.ndarray  # [groups, columns]
    basis: np.ndarray  # [columns, rank]
    mixing: np.ndarray  # [groups, rank, rank]
    noise: np.ndarray  # [columns]: the standard deviation of what is then added
    grid_step: np.ndarray  # [columns]: the result is rounded to multiples of this
    is_shifted: np.ndarray  # [columns]

    def scale(self, strength: float) -> ShiftMap:
        """The map that moves each score `strength` times as far."""
        names = "offsets", "slopes", "mixing"
        return self._replace(**{name: strength * getattr(self, name) for name in names})


class GroupSample(NamedTuple):
    """The groups of some rows."""

    groups: np.ndarray  # [rows]
    weights: np.ndarray  # [rows]
    sizes: np.ndarray  # [groups]: the number of individuals

    @property
    def shares(self) -> np.ndarray:
        """[groups, rows]: each row's share of its group's weight."""
        members = (self.groups == np.arange(len(self.sizes))[:, None]) * self.weights
        return members / members.sum(1, keepdims=True).clip(1e-30)

    def compute_moments(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and the spreads of normal `scores`, [groups, columns]. A small group has 0 and 1."""
        shares, known = self.shares, np.nan_to_num(scores)
        totals = (shares @ ~np.isnan(scores)).clip(1e-30)
        is_large = self.sizes[:, None] * totals > _MIN_GROUP_SIZE - 0.5
        means = shares @ known / totals * is_large
        variances = np.where(is_large, shares @ np.square(known) / totals - np.square(means), 1)
        return means, variances.clip(_MIN_VARIANCE) ** (self.reliability[:, None] / 2)

    @property
    def reliability(self) -> np.ndarray:
        """[groups]: from 0 to 1, how far to trust each one's second moments."""
        return self.sizes / (self.sizes + _PRIOR_ROWS) * (self.sizes >= _MIN_GROUP_SIZE)


def estimate_shift_map(scores: np.ndarray, sample: GroupSample, rank: int) -> ShiftMap:
    """The map that gives all groups one mean, one spread and, in the main directions, one covariance.

    Args:
        scores: Normal scores of shape [rows, columns]; NaN for a cell that can't shift.
        sample: The rows' groups.
        rank: The number of main directions.
    """
    means, spreads = sample.compute_moments(scores)
    aligned = np.nan_to_num((scores - means[sample.groups]) / spreads[sample.groups])
    basis = randomized_svd(aligned * np.sqrt(sample.weights)[:, None], rank, random_state=0)[2].T
    basis[:, sample.sizes.sum() // _ROWS_PER_DIRECTION :] = 0
    components, identity = aligned @ basis, np.eye(rank)
    pooled, *covariances = (
        (components.T * shares) @ components + _COVARIANCE_RIDGE * identity
        for shares in (sample.weights / sample.weights.sum(), *sample.shares)
    )
    mixing = np.array([_compute_transport(covariance, pooled) for covariance in covariances])
    mixing = sample.reliability[:, None, None] * (mixing - identity)
    is_shifted = ~np.isnan(scores).all(0)
    zeros = 0.0 * is_shifted
    return ShiftMap(-means / spreads, 1 / spreads - 1, basis, mixing, zeros, zeros, is_shifted)


def correct_shift_map(
    shift_map: ShiftMap, scores: np.ndarray, sample: GroupSample, model_scores: Sequence[np.ndarray]
) -> ShiftMap:
    """Shift and stretch each group along the models' scores, by what still differs in those.

    Args:
        shift_map: The map so far.
        scores: The normal scores of rows that it shifted, of shape [rows, columns].
        sample: The rows' groups.
        model_scores: Of models retrained on such rows, each of shape [rows, outputs].
    """
    normal = [ndtri((rankdata(s, axis=0) - 0.5) / len(s)) for s in model_scores]
    means, spreads = np.mean([sample.compute_moments(values) for values in normal], 0)
    output, scores = np.ptp(means, axis=0).argmax(), np.nan_to_num(scores)
    target, identity = np.mean(normal, 0)[:, output], np.eye(shift_map.basis.shape[1])
    direction = scores.T @ target / len(target)
    weights = np.linalg.lstsq(scores @ shift_map.basis, target)[0]
    stretch = np.outer(weights, direction @ shift_map.basis) * (
        1 / spreads[:, output, None, None] - 1
    )
    return shift_map._replace(
        offsets=shift_map.offsets - np.outer(means[:, output], direction),
        mixing=(identity + shift_map.mixing) @ (identity + stretch) - identity,
    )


def _compute_transport(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The linear map between normal distributions of these covariances that moves rows least."""

    def compute_power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        eigenvalues, vectors = np.linalg.eigh(matrix)
        return (vectors * eigenvalues**exponent) @ vectors.T

    root, inverse = compute_power(source, 0.5), compute_power(source, -0.5)
    return inverse @ compute_power(root @ target @ root, 0.5) @ inverse
