"""Summaries of several models or settings. In every coordinate, lower is better."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike


def pareto_front(points: ArrayLike) -> np.ndarray:
    """Find the Pareto-optimal points.

    Args:
        points: Shape [points, coordinates].

    Returns:
        A boolean mask of shape [points], true where no other point dominates.
    """
    values = np.asarray(points, float)
    is_dominated = (values[:, None] >= values).all(2) & (values[:, None] > values).any(2)
    return np.asarray(~np.any(is_dominated, axis=1))


def hypervolume(points: ArrayLike, reference: tuple[float, float] = (1.0, 1.0)) -> float:
    """Compute the hypervolume indicator in two dimensions.

    Args:
        points: Pairs such as (1 - AUC, gap), of shape [points, 2].
        reference: The upper bound of each coordinate.

    Returns:
        The area that `points` dominate, up to `reference`.
    """
    values = np.minimum(np.asarray(points, float).reshape(-1, 2), reference)
    x, y = values[np.argsort(values[:, 0])].T
    return float(np.diff(x, append=reference[0]) @ (reference[1] - np.minimum.accumulate(y)))


def consistency(by_model: Mapping[str, float], without: Collection[str] = ()) -> float:
    """Compute the paper's consistency score.

    Args:
        by_model: A metric's value, by model name.
        without: Names of models to exclude.

    Returns:
        The sample standard deviation across models, or NaN for fewer than two.
    """
    values = [value for name, value in by_model.items() if name not in without]
    return float(np.std(values, ddof=1)) if len(values) > 1 else float("nan")
