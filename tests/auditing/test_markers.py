"""The engineered model exposes a converter whose changed cells can be recognised."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import keras_fairpre as kf
from keras_fairpre.auditing import markers, stress

EPOCH = pd.Timestamp("2020-01-01", tz="Asia/Kolkata")
POOL = np.sort(np.random.default_rng(0).normal(0, 1.5, 600))


def to_timestamps(values, zone):
    """One unit is 200 days, so that a tree's bins are too coarse to isolate the midnights."""
    return (EPOCH + pd.to_timedelta(200 * pd.Series(values), "D")).dt.round("s").dt.tz_convert(zone)


# How a converter writes a kept cell and a changed cell.
WRITERS = {
    "no marker": (lambda x: x, lambda x: x),
    "decimals": (lambda x: x, lambda x: x.round(4)),
    "round grid": (lambda x: x, lambda x: x.round(1)),
    "float32": (lambda x: x.round(6).astype("float32"), lambda x: x.round(3).astype("float32")),
    "trailing zeros": (lambda x: (1e6 * x).round(), lambda x: (1e6 * x).round(-2)),
    "repeats": (lambda x: x, lambda x: POOL[np.searchsorted(POOL[:-1], x)]),
    "midnight": (
        lambda x: to_timestamps(x, "UTC"),
        lambda x: to_timestamps(x, "UTC").dt.normalize(),
    ),
    "local midnight": (
        lambda x: to_timestamps(x, "Asia/Kolkata"),
        lambda x: to_timestamps(x, "Asia/Kolkata").dt.normalize(),
    ),
}


def audit_converter(writer, column_count=2, row_count=4000):
    """Audit a converter that removes the gap by shifting the men's cells, written by `writer`."""
    write_kept, write_changed = WRITERS[writer]
    originals, conversions = [], []
    for seed in (1, 2):
        rng = np.random.default_rng(seed)
        man = rng.random(row_count) < 0.5
        fair = {f"x{k}": rng.normal(size=row_count) for k in range(column_count)}
        label = fair["x0"] + fair["x1"] + 2 * man - 1 + rng.logistic(size=row_count) > 0
        roles = {"sex": np.where(man, "man", "woman"), "label": label}
        original = pd.DataFrame({name: write_kept(x + man) for name, x in fair.items()} | roles)
        changed = pd.DataFrame({name: write_changed(x) for name, x in fair.items()} | roles)
        originals.append(original)
        conversions.append(pd.concat([original[~man], changed[man]]).sort_index())
    estimators = [HistGradientBoostingClassifier(max_depth=2, max_iter=30)]
    return kf.audit(conversions, *originals, estimators=estimators, target="label", sensitive="sex")


@pytest.mark.parametrize("writer", [name for name in WRITERS if name != "no marker"])
def test_marker_of_changed_cells_is_flagged(writer):
    report = audit_converter(writer)
    assert (
        report["converted"]["mean"]["gap"] < 0.1 < 0.25 < report["converted"]["engineered"]["gap"]
    )
    flag = report["verdict"]["flags"]["engineered"]
    assert "between sex=man and sex=woman" in flag
    assert flag in str(report)


def test_converter_without_markers_is_not_flagged():
    report = audit_converter("no marker")
    assert report["converted"]["engineered"]["gap"] < 0.06
    assert report["converted"]["engineered"]["excess"] is None
    assert "engineered" not in report["verdict"]["flags"]


def test_marker_count_is_bounded_for_wide_table(monkeypatch):
    widths = []

    def record_markers(*arguments):
        matrices = markers.compute_markers(*arguments)
        widths.append(matrices[0].shape[1])
        return matrices

    monkeypatch.setattr(stress, "compute_markers", record_markers)
    report = audit_converter("round grid", column_count=50, row_count=1000)
    assert widths == [3 * markers.MAX_MARKED_COLUMNS + 3] * 2
    assert "engineered" in report["verdict"]["flags"]
