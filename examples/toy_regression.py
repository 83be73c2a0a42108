"""Figure 2 of Sohn, Lin and Song: a task-tailored repair beside two that ignore the task.

python toy_regression.py [STEPS]    writes toy_regression.png
"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR

import keras_fairpre as kf

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
rng = np.random.default_rng(0)
group = rng.integers(0, 2, 5260)
x = rng.normal(group)
table = pd.DataFrame(
    {
        "x": x,
        "a": group,
        "y": (2 * group - 1) * np.sin(x) + 2 * group * x + rng.normal(0, 0.1, len(group)),
    }
)
train, test = table[:4500], table[4500:]
adjuster = kf.BarycenterAdjuster().fit(train["x"], sensitive_features=train["a"])


def repair_rows(rows: pd.DataFrame, share: float | np.ndarray) -> pd.DataFrame:
    adjusted = adjuster.transform(rows["x"], sensitive_features=rows["a"])
    return rows.assign(x=share * adjusted + (1 - share) * rows["x"])


def apply_geometric_repair(amount: float) -> list[pd.DataFrame]:
    """Move every row by the fraction `amount` of its distance to the barycenter."""
    return [repair_rows(rows, amount) for rows in (train, test)]


def apply_random_repair(amount: float) -> list[pd.DataFrame]:
    """Move a random fraction `amount` of the rows to the barycenter."""
    return [repair_rows(rows, 1.0 * (rng.random(len(rows)) < amount)) for rows in (train, test)]


variance = train.var()  # the paper's budgets are in squared units; ours, in variances
model = kf.TabularConverter(
    target="y",
    sensitive="a",
    preset="paper",
    distance="squared",
    max_feature_change=0.05 / variance["x"],
    steps=steps,
)


def apply_tailored_repair(budget: float) -> list[pd.DataFrame]:
    model.adjust(max_label_change=budget / variance["y"])
    model.fit(train, batch_size=200, verbose=0)
    return [model.convert(train, labels="convert"), model.convert(test, labels="keep")]


repairs = {
    "original": [[train, test]],
    "Feldman et al.": [apply_geometric_repair(amount) for amount in (0.25, 0.5, 0.75)],
    "Gordaliza et al.": [apply_random_repair(amount) for amount in (0.25, 0.5, 0.75)],
    "task-tailored": [apply_tailored_repair(budget) for budget in (1, 2, 4)],
}
downstream_models = [RandomForestRegressor(30, random_state=0), SVR(), KNeighborsRegressor()]
figure = Figure((13, 6.5), layout="constrained")
top, bottom = (
    row.subplots(1, n, sharey=True) for row, n in zip(figure.subfigures(2), (4, 3), strict=True)
)
for axes, (name, variants) in zip(top, repairs.items(), strict=True):
    axes.scatter(variants[-1][0]["x"], variants[-1][0]["y"], 3, train["a"], cmap="coolwarm")
    axes.set(title=name, xlabel="x")
    for panel, downstream_model in zip(bottom, downstream_models, strict=True):
        points = []
        for train_rows, test_rows in variants:
            predicted = pd.Series(
                downstream_model.fit(train_rows[["x"]], train_rows["y"]).predict(test_rows[["x"]]),
                test.index,
            )
            points.append(
                (np.ptp(predicted.groupby(test["a"]).mean()), ((predicted - test["y"]) ** 2).mean())
            )
        panel.plot(*np.transpose(points), "o-", label=name)
        panel.set(title=type(downstream_model).__name__, xlabel="difference in mean prediction")
    print(f"{name}: mean difference {points[-1][0]:.2f}, squared error {points[-1][1]:.2f}")
bottom[0].set(ylabel="mean squared error")
bottom[0].legend()
figure.savefig("toy_regression.png")
