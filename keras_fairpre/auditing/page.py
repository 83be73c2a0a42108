"""The HTML pages and their charts. Jinja escapes every value, and charts are images."""

import base64
import io
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from keras_fairpre.io.chart_labels import escape_label
from keras_fairpre.metrics import pareto_front
from keras_fairpre.serialization.check_result import MISSED
from keras_fairpre.settings import Settings

BEFORE_COLOR, AFTER_COLOR, GOAL_COLOR = "#8b929c", "#1f5fbf", "#b4451f"
_MAX_TICKS = 12
_LABEL_WIDTH = 18  # characters; a longer line would push the axis label out of the figure
UNKNOWN = "unknown"


def render_audit_page(results: dict[str, Any]) -> str:
    """The audit's report."""
    charts = {
        key: _encode_data_uri(plot_before_and_after(results, results[key]))
        for key in ("gap_key", "accuracy_key")
    }
    return _render_template(f"{results['kind']}.html", results, charts)


def render_sweep_page(results: dict[str, Any]) -> str:
    """The sweep's report."""
    plot = plot_options if results["setting"] == "mode" else plot_trade_off
    return _render_template("sweep.html", results, {"front": _encode_data_uri(plot(results))})


def plot_before_and_after(results: dict[str, Any], key: str) -> Figure:
    """One figure of each model, before and after conversion, with its interval."""
    names = list(results["original"]["models"])
    figure = Figure((4.4, 1.15 + 0.3 * len(names)), layout="constrained")
    axes, rows, ends = figure.subplots(), np.arange(len(names)), []
    for variant, color in (("original", BEFORE_COLOR), ("converted", AFTER_COLOR)):
        models = results[variant]["models"].values()
        ends.append(np.array([model[key] for model in models], float))
        low, high = np.array([model["intervals"][key] for model in models], float).T
        axes.hlines(rows, low, high, color, linewidth=2.5, alpha=0.6)
        axes.plot(ends[-1], rows, "o", color=color, label=variant)
    axes.hlines(rows, ends[0], ends[1], BEFORE_COLOR, linewidth=0.6, linestyle="dotted", zorder=0)
    if key == results["gap_key"]:
        axes.axvline(
            results["max_gap"], color=GOAL_COLOR, linestyle="dashed", linewidth=1, label="goal"
        )
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.set(xlabel="gap between groups (lower is fairer)", xlim=(0, None))
    else:
        axes.set(xlabel=f"{results['measure']} (higher is more accurate)")
    labels = (fill(str(name), _LABEL_WIDTH, max_lines=2, placeholder="…") for name in names)
    axes.set_yticks(rows, list(map(escape_label, labels)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    _style_axes(figure, axes, 3)
    return figure


def plot_trade_off(results: dict[str, Any]) -> Figure:
    """Each model's accuracy against its gap; a line joins its Pareto front."""
    figure = Figure((7, 4.6), layout="constrained")
    axes, gap, accuracy = figure.subplots(), results["gap_key"], results["accuracy_key"]
    entries = [results["original"], *results["candidates"]]
    for name, volume in results["hypervolume"].items():
        metrics = [entry["mean"] if name == "mean" else entry["models"][name] for entry in entries]
        points = np.array(
            sorted((f[gap], f[accuracy]) for f in metrics if f[gap] is not None), float
        ).reshape(-1, 2)
        style = {"color": "black", "linewidth": 2.5} if name == "mean" else {"linewidth": 1}
        label = escape_label(f"{name} (hypervolume {volume:.3f})")
        (line,) = axes.plot(*points[pareto_front(points * [1, -1])].T, label=label, **style)
        axes.plot(*points.T, "o", color=line.get_color(), markersize=4)
    return _finish_trade_off(figure, axes, results, 2)


def plot_options(results: dict[str, Any]) -> Figure:
    """The lead model's accuracy against its gap, for each mode and each simple alternative."""
    figure = Figure((7, 4.6), layout="constrained")
    axes = figure.subplots()
    for marker, rows in zip(
        "sox", ([results["original"]], results["candidates"], results["alternatives"]), strict=True
    ):
        for row in rows:
            model = row["models"][results["lead"]]
            point = np.array([model[results["gap_key"]], model[results["accuracy_key"]]], float)
            axes.plot(
                *point, marker, markersize=8, markeredgewidth=2, label=escape_label(row["name"])
            )
    return _finish_trade_off(figure, axes, results, 3)


def _finish_trade_off(figure: Figure, axes: Axes, results: dict[str, Any], columns: int) -> Figure:
    axes.axvline(
        results["max_gap"], color=GOAL_COLOR, linestyle="dashed", linewidth=1, label="goal"
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.set(xlabel="gap between groups", ylabel=results["measure"], xlim=(0, None))
    _style_axes(figure, axes, columns)
    return figure


def plot_periods(periods: pd.DataFrame, settings: Settings) -> Figure:
    """The gap and the impact ratio of `MonitoringReport.to_frame`, with their intervals and goals."""
    goals = {"gap": settings.max_gap}
    if periods["impact_ratio"].notna().any():
        goals["impact_ratio"] = settings.min_impact_ratio
    figure, positions = (
        Figure((7, 1 + 2 * len(goals)), layout="constrained"),
        np.arange(len(periods)),
    )
    panels = figure.subplots(len(goals), sharex=True, squeeze=False)[:, 0]
    colors = np.where(periods["verdict"] == MISSED, GOAL_COLOR, AFTER_COLOR)
    for axes, (key, goal) in zip(panels, goals.items(), strict=True):
        axes.vlines(positions, periods[f"{key}_low"], periods[f"{key}_high"], colors, alpha=0.6)
        axes.scatter(positions, periods[key], color=colors)
        axes.axhline(goal or np.nan, color=GOAL_COLOR, linestyle="dashed", linewidth=1)
        axes.set(ylabel=key.replace("_", " "), ylim=(0, 1.05 * axes.get_ylim()[1]))
        axes.spines[["top", "right"]].set_visible(False)
    stride = len(periods) // _MAX_TICKS + 1
    labels = [escape_label(name) for name in periods.index[::stride]]
    panels[-1].set_xticks(positions[::stride], labels, rotation=30, ha="right")
    panels[0].set_title(
        "95% intervals. The dashed line is the goal, and red is a period that misses either.",
        size=10,
    )
    return figure


def _style_axes(figure: Figure, axes: Axes, columns: int) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=columns, frameon=False)


def _encode_data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _render_template(template: str, results: dict[str, Any], charts: dict[str, str]) -> str:
    pages = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    pages.filters["share"] = lambda value: UNKNOWN if value is None else f"{value:.1%}"
    pages.filters["number"] = lambda value: (
        UNKNOWN if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    )
    pages.filters["rows"] = "{:,}".format
    return pages.get_template(template).render(results, charts=charts)
