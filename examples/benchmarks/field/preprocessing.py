"""The pre-processing methods. Each takes a case and a setting, and returns a `Dataset`."""

import contextlib
import io
import warnings

import numpy as np
import pandas as pd
from cases import Dataset
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from tables import LABEL

import keras_fairpre as kf


def run_unconverted(case, _):
    return Dataset(*case.encode_splits())


def fit_converter(case, **settings):
    model = kf.TabularConverter(
        target=LABEL, sensitive=case.sensitive, criterion=case.criterion, seed=case.seed, **settings
    )
    model.uses_cross_fitting = False  # it only sharpens the verdict
    with warnings.catch_warnings(action="ignore"):
        model.fit(case.train, verbose=0)
    return model


def _convert_splits(case, **settings):
    model = fit_converter(case, **settings)
    train, test = (
        model.convert(case.train, labels="convert"),
        model.convert(case.test, labels="keep"),
    )
    return Dataset(*case.encode_splits(train, test), train[LABEL].to_numpy())


def run_converter(case, max_gap, **settings):
    """The default impact ratio would bound the gap near 0.1."""
    return _convert_splits(
        case, max_gap=max_gap, **settings | ({"min_impact_ratio": 0} if max_gap > 0.1 else {})
    )


def run_label_converter(case, max_gap):
    """Like FairRR, this mode flips training labels and leaves every feature."""
    return run_converter(case, max_gap, max_feature_change=0, max_label_change=0.25)


def run_paper_preset(case, budget):
    """Quick mode makes 120 passes over the rows, where the paper makes 400."""
    steps = 2400 if case.quick else None
    return _convert_splits(case, preset="paper", max_feature_change=budget, steps=steps)


def run_leace(case, share):
    """Belrose et al. (2023). A `share` under 1 moves each row only part of the way."""
    import torch  # noqa: PLC0415

    torch.jit.script = lambda function: (
        function
    )  # PyTorch 2.16 dropped it; LEACE never calls its result
    from concept_erasure import LeaceEraser  # noqa: PLC0415

    parts = [torch.tensor(part).double() for part in case.encode_splits()]
    eraser = LeaceEraser.fit(parts[0], torch.nn.functional.one_hot(torch.tensor(case.groups[0])))
    return Dataset(*(torch.lerp(part, eraser(part), share).float().numpy() for part in parts))


def run_reweighing(case, _):
    """AIF360's weights, applied by resampling, since two of the models take none."""
    from aif360.sklearn.preprocessing import Reweighing  # noqa: PLC0415

    index = pd.Index(case.groups[0], name="group")
    weights = Reweighing("group").fit_transform(
        case.train.set_axis(index), pd.Series(case.y, index)
    )[1]
    rows = np.random.default_rng(case.seed).choice(
        len(weights), len(weights), p=weights / weights.sum()
    )
    x, x_test = case.encode_splits()
    return Dataset(x[rows], x_test, case.y[rows])


def run_feldman(case, level):
    """The authors' repairer, on both splits at once: it can't transform new rows."""
    from BlackBoxAuditing.repairers.GeneralRepairer import Repairer  # noqa: PLC0415

    combined = pd.concat([case.train, case.test])[case.features]
    combined = combined.fillna(combined.median(numeric_only=True)).assign(
        group=np.concatenate(case.groups).astype(str)
    )
    rows = combined.to_numpy(object).tolist()
    repaired = pd.DataFrame(
        Repairer(rows, combined.shape[1] - 1, level, False).repair(rows), columns=combined.columns
    )
    return Dataset(*case.encode_splits(repaired[: len(case.train)], repaired[len(case.train) :]))


def run_correlation_remover(case, alpha):
    from fairlearn.preprocessing import CorrelationRemover  # noqa: PLC0415

    dummies = np.eye(case.groups[0].max() + 1)[:, 1:]
    x, x_test = (
        np.c_[dummies[g], part] for g, part in zip(case.groups, case.encode_splits(), strict=True)
    )
    remover = CorrelationRemover(sensitive_feature_ids=list(range(dummies.shape[1])), alpha=alpha)
    return Dataset(remover.fit_transform(x), remover.transform(x_test))


def run_fairrr(case, level, forest, aware):
    """Zeng et al. (2024), from their description: flip labels until a refitted classifier meets the level."""
    (x, x_test), y = case.encode_splits(aware=aware), case.y
    is_favoured = case.groups[0] == np.argmax([y[case.groups[0] == g].mean() for g in (0, 1)])
    draws, split_index = np.random.default_rng(case.seed).random(len(y)), len(y) // 2
    is_counted = (y == 1 if case.criterion == "separation" else y >= 0)[split_index:]

    def flip_labels(strength):
        if case.criterion == "separation":
            shares = (
                strength / (2 * (is_favoured * y).mean()),
                strength / (2 * ((~is_favoured * y).mean() + strength)),
            )
        else:
            shares = (
                strength / (is_favoured.mean() + strength),
                strength / ((~is_favoured).mean() + strength),
            )
        flip_probability = np.where(is_favoured, y * shares[0], (1 - y) * shares[1])
        return np.where(draws < flip_probability, 1 - y, y)

    low, high = 0.0, 2 * (is_favoured * y).mean() if case.criterion == "separation" else 1.0
    for _ in range(8):
        middle = (low + high) / 2
        model = (
            RandomForestClassifier(30, min_samples_leaf=5, random_state=0)
            if forest
            else LogisticRegression(max_iter=300)
        )
        decisions = model.fit(x[:split_index], flip_labels(middle)[:split_index]).predict(
            x[split_index:]
        )
        rate_difference = (
            decisions[is_counted & is_favoured[split_index:]].mean()
            - decisions[is_counted & ~is_favoured[split_index:]].mean()
        )
        low, high = (middle, high) if rate_difference > level else (low, middle)
    return Dataset(x, x_test, flip_labels(high))


def run_tabfairgan(case, weight):
    """Models train on its synthetic rows and score real ones. Quick mode has 70 epochs, not 200."""
    import torch  # noqa: PLC0415
    from tabfairgan import TFG  # noqa: PLC0415

    torch.manual_seed(case.seed)
    (name,), epochs = case.sensitive, 70 if case.quick else 200
    rows = case.train.fillna(case.train.median(numeric_only=True)).astype({LABEL: "str"})
    rows = rows.astype({column: object for column in rows if column not in case.numbers})
    disfavoured_group = case.train.groupby(name)[LABEL].mean().idxmin()
    config = {
        "fair_epochs": epochs // 5,
        "lamda": weight,
        "S": name,
        "Y": LABEL,
        "S_under": disfavoured_group,
        "Y_desire": "1",
    }
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        gan = TFG(rows, epochs, 256, "cpu", config)
        gan.train()
    synthetic = gan.generate_fake_df(len(rows))
    return Dataset(
        *case.encode_splits(synthetic.astype({n: float for n in synthetic if n in case.numbers})),
        synthetic[LABEL].astype(int),
    )


def run_mixup(case, alpha):
    """After MultiFair: blend each training row with one of another group, by a Beta(1, alpha) weight."""
    rng, group = np.random.default_rng(case.seed), case.groups[0]
    partner = np.zeros(len(group), int)
    for code in np.unique(group):
        partner[group == code] = rng.choice(np.flatnonzero(group != code), (group == code).sum())
    own_weight, other = (
        rng.beta(1, alpha, len(group)),
        case.train.iloc[partner].reset_index(drop=True),
    )
    mixed = {
        name: own_weight * column + (1 - own_weight) * other[name]
        if name in case.numbers
        else column.where(rng.random(len(own_weight)) < own_weight, other[name])
        for name, column in case.train[case.features].items()
    }
    return Dataset(*case.encode_splits(pd.DataFrame(mixed)))
