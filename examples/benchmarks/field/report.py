"""Tables from the benchmark's runs. ± is a standard error over seeds."""

import numpy as np
import pandas as pd
from curves import plot_curves

import keras_fairpre as kf

OURS, ORACLE, DEFAULT_GAP, TARGET_GAP = "keras_fairpre", "* barycenter", 0.05, 0.07
OUR_LABELS = "our labels"
# Each method's setting in the table of decisions.
DECISION_SETTINGS = {
    OURS: DEFAULT_GAP,
    "* OxonFair": 0.02,
    "* error-parity": 0.02,
    "* our weights": DEFAULT_GAP,
    "* ExponentiatedGradient": 0.02,
}
RUN_KEYS = ["scenario", "method", "seed"]
METRICS = ["auc", "gap", "ratio", "accuracy", "difference", "seconds"]


def write_report(rows, output_directory):
    """Write results.md and curves.png, and return the Markdown."""
    runs = pd.DataFrame(rows)
    means = runs.groupby([*RUN_KEYS, "setting"], as_index=False)[METRICS].mean()
    sections = {
        "Default settings": tabulate_defaults(means),
        "AUC lost to the oracle": tabulate_regrets(means),
        "Decisions of boosting: accuracy / difference in rates / seconds": tabulate_decisions(runs),
        "Hypervolume": tabulate_volumes(runs),
    }
    text = "\n\n".join(f"## {title}\n\n{format_table(table)}" for title, table in sections.items())
    (output_directory / "results.md").write_text(text + "\n", "utf-8")
    plot_curves(means).savefig(output_directory / "curves.png", dpi=80)
    return text


def format_table(rows):
    table = pd.DataFrame.from_dict(rows, orient="index").fillna("-").reset_index(names="scenario")
    lines = [list(table), ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_mean(values, decimals=3):
    return f"{values.mean():.{decimals}f} ± {values.sem():.{decimals}f}"


def is_peer(methods):
    """A mask of the other pre-processing methods."""
    return ~methods.str.startswith("*") & ~methods.isin(
        [OURS, OUR_LABELS, "unconverted", "paper preset"]
    )


def tabulate_defaults(means):
    rows = {}
    for scenario, runs in means.groupby("scenario"):
        old = runs[runs["method"] == "unconverted"]
        new = runs[(runs["method"] == OURS) & (runs["setting"] == DEFAULT_GAP)]
        rows[scenario] = {
            key: f"{old[key].mean():.{decimals}f} → {format_mean(new[key], decimals)}"
            for key, decimals in (("gap", 3), ("ratio", 2), ("auc", 3))
        } | {"seconds": f"{new['seconds'].mean():.0f}"}
    return rows


def interpolate_auc(runs, gap):
    """Each seed's AUC at the mix of two settings whose mean gap is `gap` at most, and whose mean AUC is best."""
    aucs = runs.pivot_table("auc", "seed", ["method", "setting"]).dropna(axis=1)
    gaps = runs.groupby(["method", "setting"])["gap"].mean()[aucs.columns]
    mixes = [aucs[low] for low in gaps.index[gaps <= gap]] + [
        aucs[low] + (aucs[high] - aucs[low]) * (gap - gaps[low]) / (gaps[high] - gaps[low])
        for low in gaps.index[gaps <= gap]
        for high in gaps.index[gaps > gap]
    ]
    return max(mixes, key=np.mean, default=None)


def tabulate_regrets(means):
    """At `TARGET_GAP`, or else at the lowest gap that a peer reaches."""
    rows = {}
    for scenario, runs in means.groupby("scenario"):
        peers = runs[is_peer(runs["method"])]
        if peers.empty or ORACLE not in set(runs["method"]):
            continue
        gap = max(TARGET_GAP, peers.groupby(["method", "setting"])["gap"].mean().min())
        our_methods = sorted({OURS, OUR_LABELS} & set(runs["method"]))
        aucs = {
            method: interpolate_auc(runs[runs["method"].isin([method, "unconverted"])], gap)
            for method in (*our_methods, ORACLE, *peers["method"].unique())
        }
        aucs = {method: values for method, values in aucs.items() if values is not None}
        if (oracle := aucs.pop(ORACLE, None)) is None:
            continue
        ours = {method: aucs.pop(method, None) for method in our_methods}
        best = max(aucs, key=lambda method: aucs[method].mean())
        rows[scenario] = {
            "at a gap of": f"{gap:.3f}",
            "oracle's AUC": f"{oracle.mean():.3f}",
            **{k: "not reached" if v is None else format_mean(oracle - v) for k, v in ours.items()},
            "best peer": f"{format_mean(oracle - aucs[best])} ({best})",
            "its seconds": f"{peers[peers['method'] == best]['seconds'].mean():.1f}",
        }
    return rows


def tabulate_decisions(runs):
    runs = runs[runs["setting"] == runs["method"].map(DECISION_SETTINGS)]
    means = runs[runs["model"] == "boosting"].groupby(["scenario", "method"])[METRICS].mean()
    cells = means.apply("{0.accuracy:.3f} / {0.difference:.3f} / {0.seconds:.0f}".format, axis=1)
    return cells.unstack().filter(list(DECISION_SETTINGS)).to_dict("index") if len(runs) else {}


def tabulate_volumes(runs):
    """Over (1 − AUC, gap). As in the paper, the gap is scaled to end at 1: here, at the unconverted table's."""
    scale = runs[runs["method"] == "unconverted"].groupby("scenario")["gap"].mean()
    points = runs.assign(error=1 - runs["auc"], scaled=runs["gap"] / runs["scenario"].map(scale))
    by_model = points.groupby([*RUN_KEYS, "model"])[["error", "scaled"]]
    volumes = by_model.apply(kf.metrics.hypervolume).groupby(RUN_KEYS).mean()
    rows = {}
    for scenario, values in volumes.groupby("scenario"):
        table = values[scenario].unstack("method")
        shown = table.filter([OURS, OUR_LABELS, "paper preset", "* penalised network", ORACLE])
        rows[scenario] = {method: format_mean(column) for method, column in shown.items()}
        if len(peers := table.columns[is_peer(table.columns)]):
            best = table[peers].mean().idxmax()
            rows[scenario]["best peer"] = f"{format_mean(table[best])} ({best})"
    return rows
