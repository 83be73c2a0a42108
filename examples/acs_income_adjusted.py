"""The income experiment of Hu, Ratz and Charpentier: fair earnings predictions by sex and race.

python acs_income_adjusted.py [TABLE.csv]    any table with PINCP, SEX and RAC1P; by default it
                                             downloads Massachusetts into ./data (the `acs` extra)
"""

import sys

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score

import keras_fairpre as kf
from keras_fairpre.adjuster import plots

table = (
    pd.read_csv(sys.argv[1])
    if len(sys.argv) > 1
    else kf.datasets.load_acs("earnings", "MA", download=True)
)
table = table.select_dtypes("number").sample(frac=1, random_state=0)
income = table.pop("PINCP")
groups = pd.DataFrame(
    {
        "race": np.where(table["RAC1P"] == 1, "white", "other"),
        "sex": np.where(table["SEX"] == 1, "male", "female"),
    },
    table.index,
)
train, calibration, test = np.array_split(table.index.to_numpy(), 3)
model = HistGradientBoostingRegressor(random_state=0).fit(table.loc[train], income[train])
scores = pd.Series(model.predict(table), table.index)

adjuster = kf.BarycenterAdjuster().fit(
    scores[calibration], sensitive_features=groups.loc[calibration]
)
held_out = {"sensitive_features": groups.loc[test], "ids": test}
plots.plot_orders(adjuster, income[test], scores[test], **held_out).savefig("orders.png")
plots.plot_densities(adjuster, scores[test], **held_out).savefig("densities.png")
plots.plot_reductions(adjuster, scores[test], **held_out).savefig("reductions.png")

steps = adjuster.transform_steps(scores[test], **held_out)
adjuster.set_params(hold_mean={"sex": "female"})
steps["women's mean held"] = adjuster.transform(scores[test], **held_out)
results = {
    step: {
        "R2": r2_score(income[test], values),
        **{
            f"gap by {name}": kf.metrics.gap(values, sensitive_features=column)
            for name, column in groups.loc[test].items()
        },
        **values.groupby(groups["sex"]).mean().add_prefix("mean, "),
    }
    for step, values in steps.items()
}
print(pd.DataFrame(results).T.round(3).to_string())
