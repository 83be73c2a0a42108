"""Measure the gap that a fit reaches on synthetic tables, and compare its verdict with the truth.

    python examples/benchmarks/verdicts.py [SEED ...]

The truth is a boosting model's gap and impact ratio on 100,000 new rows. Seeds default to 100 to
129; lower ones were used for tuning.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from synthetic_tables import generate_table

import keras_fairpre as kf

NEW_ROW_COUNT = 100_000


def evaluate_verdict(seed):
    train, new = generate_table(seed, NEW_ROW_COUNT)
    model = kf.TabularConverter(target="label", sensitive="group", seed=seed)
    model.fit(train, verbose=0)
    x_train, x_new = (model.convert(table).drop(columns="label") for table in (train, new))
    downstream = HistGradientBoostingClassifier(random_state=1).fit(x_train, train["label"])
    scores, groups = downstream.decision_function(x_new), {"sensitive_features": new["group"]}
    ratios = [
        kf.metrics.impact_ratio(sign * scores, selection_rate=rate, **groups)
        for sign in (1, -1)
        for rate in (0.1, 0.2, 0.3, 0.5)
    ]
    after = model.check.after
    return {
        "seed": seed,
        "rows": len(train),
        "columns": train.shape[1] - 2,
        "groups": train["group"].nunique(),
        "positives": train["label"].mean(),
        "verdict": model.check.verdict,
        "checked_rows": model.check.held_out_rows,
        "gap": after.gap,
        "ratio": after.impact_ratio.value,
        "true_gap": kf.metrics.gap(scores, **groups),
        "true_ratio": min(ratios),
    }


warnings.simplefilter("ignore", kf.GoalMissedWarning)
results = pd.DataFrame(map(evaluate_verdict, map(int, sys.argv[1:] or range(100, 130))))
print(results.round(3).to_string(index=False))
print(f"{(results['true_gap'] <= 0.08).sum()} of {len(results)} have a gap of at most 0.08.")
is_unfair = (results["true_ratio"] < 0.72) | (results["true_gap"] > 0.1)
is_fair = (results["true_ratio"] >= 0.8) & (results["true_gap"] <= 0.05)
truth = np.select([is_unfair, is_fair], ["far outside a goal", "within both goals"], "near a goal")
print(pd.crosstab(truth, results["verdict"], rownames=["truth"]))
