"""Print the means over the folds of what recipients.py scored.

python examples/benchmarks/faces/report.py DIR
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import keras_fairpre as kf

faces, records = np.load(Path(sys.argv[1], "faces.npz")), []
for path in sorted(Path(sys.argv[1]).glob("*.scores.npz")):
    (target, fold), results = path.name.split(".")[0].split("-"), dict(np.load(path))
    is_test, change = faces["fold"] == int(fold), float(results.pop("change"))
    y, groups = faces[target][is_test], {"sensitive_features": faces["sensitive"][is_test]}
    for network, logits in results.items():
        for images, scores in zip(("original", "converted"), logits, strict=True):
            figures = {
                "auc": roc_auc_score(y, scores),
                "gap": kf.metrics.gap(scores, **groups),
                "gap_y": kf.metrics.gap_y(y, scores, **groups),
                "eo": kf.metrics.eo(y, scores >= kf.metrics.youden_cutoff(y, scores), **groups),
                "change": change * (images == "converted"),
            }
            records.append({"target": target, "network": network, "images": images} | figures)
by_row = pd.DataFrame(records).groupby(["target", "network", "images"], sort=False)
print(by_row.agg(["mean", "sem"]).round(4).to_string())
