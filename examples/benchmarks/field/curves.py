"""The trade-off curves of the benchmark's runs."""

from matplotlib.figure import Figure

DECISIONS_ONLY = ["* ExponentiatedGradient", "* OxonFair", "* error-parity", "* our weights"]


def plot_curves(runs):
    """Plot mean AUC against mean gap, with standard errors over seeds."""
    runs = runs[~runs["method"].isin(DECISIONS_ONLY)]
    means = runs.groupby(["scenario", "method", "setting"])[["gap", "auc"]]
    centers, error = means.mean(), means.sem().fillna(0)
    scenarios, methods = sorted(set(runs["scenario"])), sorted(set(runs["method"]))
    row_count = len(scenarios) // 3 + 1
    figure = Figure((14, 4 * row_count), layout="constrained")
    panels, lines = figure.subplots(row_count, 3).ravel(), {}
    for axes, scenario in zip(panels, scenarios, strict=False):
        for method, points in centers.loc[scenario].groupby("method"):
            index, is_converter = methods.index(method), method == "keras_fairpre"
            errors = error.loc[scenario].loc[points.index]
            lines[method] = axes.errorbar(
                points["gap"],
                points["auc"],
                errors["auc"],
                errors["gap"],
                color="black" if is_converter else f"C{index}",
                marker="os^"[index // 10],
                markersize=4,
                linewidth=2.5 if is_converter else 1,
                linestyle=":" if method.startswith("*") else "-",
            )
        axes.set(title=scenario, xlabel="gap", ylabel="AUC", xlim=(0, None))
    for axes in panels[len(scenarios) :]:
        axes.axis("off")
    panels[-1].legend(lines.values(), lines.keys(), loc="center", frameon=False)
    return figure
