"""Charts of an adjuster's steps."""

from collections.abc import Callable
from copy import copy
from itertools import permutations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from sklearn.metrics import mean_squared_error

from keras_fairpre.adjuster.estimator import BarycenterAdjuster
from keras_fairpre.adjuster.inputs import to_attribute_frame
from keras_fairpre.io.chart_labels import escape_label
from keras_fairpre.metrics import unfairness
from keras_fairpre.metrics.gaps import TableLike


def plot_orders(
    adjuster: BarycenterAdjuster,
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    sensitive_features: TableLike,
    ids: ArrayLike | None = None,
    metric: Callable[[ArrayLike, ArrayLike], float] = mean_squared_error,
) -> Figure:
    """Plot performance against total unfairness, after each step of each attribute order.

    Args:
        adjuster: A fitted adjuster. It is not modified.
        y_true: The true labels, of shape [rows].
        scores: Shape [rows].
        sensitive_features: Shape [rows] or [rows, attributes].
        ids: Row ids that split ties, of shape [rows].
        metric: The performance, as a function of `y_true` and scores.

    Returns:
        A figure with a line for each order.
    """
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for order in permutations(adjuster.attributes_.names):
        reordered = copy(adjuster).set_params(order=order)
        steps = reordered.transform_steps(scores, sensitive_features=sensitive_features, ids=ids)
        totals = _compute_total_unfairness(steps, sensitive_features)
        performance = [metric(y_true, column) for _, column in steps.items()]
        axes.plot(totals, performance, "o-", label=escape_label(" then ".join(order)))
    start = totals[0], performance[0]
    axes.annotate("original", start, (-8, 8), textcoords="offset points", ha="right")
    metric_name = getattr(metric, "__name__", "performance").replace("_", " ")
    axes.set(xlabel="total unfairness", ylabel=metric_name)
    axes.legend()
    return figure


def plot_densities(
    adjuster: BarycenterAdjuster,
    scores: ArrayLike,
    *,
    sensitive_features: TableLike,
    ids: ArrayLike | None = None,
) -> Figure:
    """Plot each group's score density after each step. The arguments are as in `plot_orders`.

    Returns:
        A figure with a grid of axes, of shape [attributes, 1 + attributes].
    """
    steps = adjuster.transform_steps(scores, sensitive_features=sensitive_features, ids=ids)
    frame = to_attribute_frame(sensitive_features)
    figure = Figure((3.2 * steps.shape[1], 2.6 * frame.shape[1]), layout="constrained")
    grid = figure.subplots(frame.shape[1], steps.shape[1], sharex=True, sharey="row", squeeze=False)
    low, high = steps.iloc[:, 0].quantile([0.005, 0.995])  # outliers would compress the axis
    edges = np.linspace(low, high, 31).tolist()
    for row, (name, attribute) in zip(grid, frame.items(), strict=True):
        for index, (axes, (step, column)) in enumerate(zip(row, steps.items(), strict=True)):
            for value, sample in column.groupby(attribute.to_numpy()):
                axes.hist(sample, edges, density=True, histtype="step", label=escape_label(value))
            axes.set(title=escape_label(f"after {step}" if index else step), yticks=[])
        row[0].legend(title=escape_label(name))
    return figure


def plot_reductions(
    adjuster: BarycenterAdjuster,
    scores: ArrayLike,
    *,
    sensitive_features: TableLike,
    ids: ArrayLike | None = None,
) -> Figure:
    """Plot the total unfairness that each step removes. The arguments are as in `plot_orders`.

    Returns:
        A waterfall chart: the original total, each step's change, and the remainder.
    """
    steps = adjuster.transform_steps(scores, sensitive_features=sensitive_features, ids=ids)
    totals = _compute_total_unfairness(steps, sensitive_features)
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    heights = [totals[0], *np.diff(totals), totals[-1]]
    bars = axes.bar(
        range(len(heights)),
        heights,
        bottom=[0, *totals[:-1], 0],
        color=["grey", *["tab:blue"] * (len(totals) - 1), "grey"],
        tick_label=[*map(escape_label, steps.columns), "left"],
    )
    axes.bar_label(bars, [f"{height:.3g}" for height in heights], label_type="center")
    axes.set(ylabel="total unfairness")
    return figure


def _compute_total_unfairness(steps: pd.DataFrame, sensitive_features: TableLike) -> list[float]:
    distances = (unfairness(s, sensitive_features=sensitive_features) for s in steps.to_numpy().T)
    return [sum(by_attribute.values()) for by_attribute in distances]
