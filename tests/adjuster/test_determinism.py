"""Tied scores get the same results on every processor."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.metrics.barycenter import interpolate_linearly, move_to_barycenter

VERSION_1_ADJUSTER = Path(__file__).parents[1] / "fixtures/format_1/adjuster"


def compute_results():
    rng = np.random.default_rng(0)
    groups, ids = pd.DataFrame(rng.integers(0, 3, (6000, 3))), np.arange(6000)
    scores = (rng.integers(0, 20, 6000) + groups.sum(axis=1).to_numpy()) / 30
    rows = pd.read_csv(VERSION_1_ADJUSTER.with_suffix(".expected.csv"))
    results = [move_to_barycenter(scores[:, None], groups[0].to_numpy(), 0 * ids)[:, 0]]
    for composition in ("joint", "marginal"):
        stored = kf.load(VERSION_1_ADJUSTER).set_params(composition=composition)
        results.append(stored.transform(rows["risk"], sensitive_features=rows, ids=rows["id"]))
        for weights in (None, rng.random(6000)):
            adjuster = kf.BarycenterAdjuster(composition=composition, epsilon=0.3)
            results.append(
                adjuster.fit_transform(
                    scores, sensitive_features=groups, sample_weight=weights, ids=ids
                )
            )
    return np.concatenate(results)


def test_results_do_not_depend_on_simd_extensions(tmp_path):
    extensions = np.show_config("dicts")["SIMD Extensions"].get("found")
    if not extensions:
        pytest.skip("NumPy dispatches to no SIMD extension on this processor")
    subprocess.run(
        [sys.executable, __file__, tmp_path / "results.npy"],
        env=os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(extensions)},
        check=True,
    )
    np.testing.assert_allclose(np.load(tmp_path / "results.npy"), compute_results(), 0, 1e-12)


def test_interpolation_matches_numpy():
    xp, fp, x = np.array([0, 0, 1, 1, 3, 3.0]), np.arange(6.0), np.linspace(-1, 4, 21)
    np.testing.assert_allclose(interpolate_linearly(x, xp, fp), np.interp(x, xp, fp), 0, 1e-15)


if __name__ == "__main__":
    np.save(sys.argv[1], compute_results())
