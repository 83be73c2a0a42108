"""Compare the adjuster with EquiPy, the authors' package (pip install equipy), and scale it up."""

import time

import numpy as np
import pandas as pd
from equipy.fairness import MultiWasserstein

import keras_fairpre as kf


def make_rows(row_count: int, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Return scores, and two attributes that agree 80% of the time."""
    rng = np.random.default_rng(seed)
    first = rng.integers(0, 2, row_count)
    second = np.where(rng.random(row_count) < 0.8, first, 1 - first)
    return rng.normal(first + 2 * second, 1 + 0.5 * first), pd.DataFrame({"a": first, "b": second})


def run_adjuster(train: tuple, test: tuple) -> np.ndarray:
    adjuster = kf.BarycenterAdjuster().fit(train[0], sensitive_features=train[1])
    return adjuster.transform(test[0], sensitive_features=test[1])


def run_equipy(train: tuple, test: tuple) -> np.ndarray:
    model = MultiWasserstein()
    model.fit(*train)
    return model.transform(*test)


def measure_seconds(method, *data: tuple) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    result = method(*data)
    return time.perf_counter() - start, result


train, test = make_rows(100_000, 0), make_rows(100_000, 1)
for method in (run_adjuster, run_equipy):
    method(make_rows(500, 0), make_rows(500, 1))  # imports and first calls
adjuster_seconds, adjusted = measure_seconds(run_adjuster, train, test)
equipy_seconds, reference = measure_seconds(run_equipy, train, test)
print(
    f"100,000 rows: {adjuster_seconds:.3f} s, EquiPy {equipy_seconds:.1f} s, "
    f"{equipy_seconds / adjuster_seconds:.0f} times as fast"
)
print(
    f"mean difference from EquiPy: {np.abs(adjusted - reference).mean() / adjusted.std():.4f} standard deviations"
)
gaps = []
for seed in range(0, 20, 2):
    train, test = make_rows(100_000, seed), make_rows(100_000, seed + 1)
    gaps.append(kf.metrics.gap(run_adjuster(train, test), sensitive_features=test[1]))
print(
    f"held-out gap across four intersections, ten samples: mean {np.mean(gaps):.4f}, largest {max(gaps):.4f}"
)
for row_count in (10**6, 10**7):
    seconds, _ = measure_seconds(run_adjuster, make_rows(row_count, 0), make_rows(row_count, 1))
    print(f"{row_count:,} rows: {seconds:.2f} s")
