"""Random tables with a gap, in many shapes."""

import numpy as np
import pandas as pd

FORMATS = {
    "count": lambda x: np.round(40 + 10 * x),
    "category": lambda x: pd.Categorical.from_codes(np.digitize(x, [-1, -0.3, 0.3, 1]), [*"abcde"]),
    "amount": lambda x: np.round(np.exp(7 + 0.5 * x), 2),
    "mostly zero": lambda x: np.round(100 * np.maximum(x - 0.7, 0)),
}


def generate_table(seed, new_row_count):
    """Training rows and new rows, with the columns "group" and "label".

    There are 2,000 to 50,000 training rows, 3 to 80 features, 2 to 5 groups, and up to 50%
    positives, but at least 1% and 150 rows. Before conversion, the gap is up to about 0.5.
    """
    rng, group_count = np.random.default_rng(seed), 2 + seed % 4

    def draw_log_uniform(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high)))

    train_count, width = int(draw_log_uniform(2000, 50_000)), int(draw_log_uniform(3, 81))
    positive_rate = draw_log_uniform(max(0.01, 150 / train_count), 0.5)
    row_count = train_count + new_row_count
    shares = 0.4 / group_count + 0.6 * rng.dirichlet(np.ones(group_count))
    groups = rng.choice(group_count, row_count, p=shares)
    effects = rng.normal(size=width)
    effects /= np.linalg.norm(effects)
    advantages = rng.uniform(0.1, 1.3) * rng.permutation(np.linspace(-0.5, 0.5, group_count))
    offsets = advantages[:, None] * effects + rng.normal(0, 0.3 / width**0.5, (group_count, width))
    latent = rng.normal(size=(row_count, width)) + 0.5 * rng.normal(size=(row_count, 1))
    latent += offsets[groups]
    merit = latent @ effects + 0.3 * latent[:, 0] * latent[:, 1]
    merit += 0.5 * rng.logistic(size=row_count)
    kinds = rng.choice(list(FORMATS), width, p=rng.dirichlet([2, 2, 2, 0.5]))
    table = pd.DataFrame({f"x{k}": FORMATS[kind](latent[:, k]) for k, kind in enumerate(kinds)})
    table["group"], table["label"] = groups, merit > np.quantile(merit, 1 - positive_rate)
    return table[:train_count], table[train_count:]
