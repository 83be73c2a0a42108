"""Methods that need the recipient's help, and so show what is possible. Each returns its own scores."""

from functools import lru_cache

import numpy as np
from cases import Dataset
from preprocessing import fit_converter
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict
from tables import LABEL

import keras_fairpre as kf


def train_weighted_boosting(case, max_gap):
    """Our mode that needs nothing at decision time, with the same learner as the next three."""
    model = fit_converter(case, reweight=True, max_gap=max_gap, min_impact_ratio=0)
    weights = model.convert(case.train, labels="convert")["sample_weight"]
    x, x_test = case.encode_splits()
    return {"boosting": _create_boosting(case).fit(x, case.y, weights).predict_proba(x_test)[:, 1]}


def train_exponentiated_gradient(case, bound):
    """Fairlearn's randomised classifier, which does not read the group when it decides."""
    from fairlearn import reductions  # noqa: PLC0415

    is_separation = case.criterion == "separation"
    moment = reductions.EqualizedOdds if is_separation else reductions.DemographicParity
    model = reductions.ExponentiatedGradient(
        _create_boosting(case), moment(difference_bound=bound), max_iter=20
    )
    x, x_test = case.encode_splits()
    model.fit(x, case.y, sensitive_features=case.groups[0])
    return {"boosting": model.predict(x_test, random_state=case.seed).astype(float)}


def run_oxonfair(case, bound):
    """A threshold for each group."""
    from oxonfair import DataDict, FairPredictor, group_metrics  # noqa: PLC0415

    train, test = (
        DataDict(rows[LABEL].to_numpy(), np.c_[1 - scores, scores], groups)
        for rows, scores, groups in zip(
            (case.train, case.test), _cross_fit_scores(case), case.groups, strict=True
        )
    )
    is_separation = case.criterion == "separation"
    constraint = (
        group_metrics.equalized_odds_max if is_separation else group_metrics.demographic_parity
    )
    predictor = FairPredictor(None, train)
    predictor.fit(group_metrics.accuracy, constraint, bound)
    return {"boosting": np.asarray(predictor.predict(test), float)}


def run_error_parity(case, bound):
    """Randomised thresholds for each group."""
    from error_parity import RelaxedThresholdOptimizer  # noqa: PLC0415

    train, test = _cross_fit_scores(case)
    constraint = "equalized_odds" if case.criterion == "separation" else "demographic_parity"
    model = RelaxedThresholdOptimizer(predictor=np.asarray, constraint=constraint, tolerance=bound)
    model.fit(train, case.y, group=case.groups[0])
    return {"boosting": model(test, group=case.groups[1]).astype(float)}


def _create_boosting(case):
    return HistGradientBoostingClassifier(random_state=case.seed)


def _cross_fit_scores(case):
    """Of boosting that is told the group: for the training rows out of fold, and for the test rows."""
    (x, x_test), model = case.encode_splits(aware=True), _create_boosting(case)
    train = cross_val_predict(model, x, case.y, cv=3, method="predict_proba")
    return train[:, 1], model.fit(x, case.y).predict_proba(x_test)[:, 1]


def train_penalised_network(case, weight):
    """The upstream model, trained directly against the paper's critic."""
    import keras  # noqa: PLC0415
    import tensorflow as tf  # noqa: PLC0415

    from keras_fairpre.layers.networks import apply_mlp, build_dense  # noqa: PLC0415
    from keras_fairpre.training.critics import NeuralCritic  # noqa: PLC0415
    from keras_fairpre.training.rate_tracker import SelectionRateTracker  # noqa: PLC0415

    def build_network(input_width, layer_count):
        inputs = keras.Input((input_width,))
        return keras.Model(inputs, build_dense(1, rng)(apply_mlp(inputs, 64, layer_count, rng)))

    rng, (x, x_test) = np.random.default_rng(case.seed), case.encode_splits(aware=True)
    shape = 1 + (case.criterion == "separation"), int(case.groups[0].max()) + 1  # strata, groups
    subgroups = (case.groups[0] + (shape[0] - 1) * shape[1] * case.y).astype("int32")
    tracker = SelectionRateTracker(np.bincount(subgroups).reshape(shape), 1, (1, 1))
    network = build_network(x.shape[1], 1)
    critic = NeuralCritic(tracker, build_network(1 + sum(shape), 2), weight)
    optimizers = keras.optimizers.Adam(1e-3), keras.optimizers.Adam(5e-3)

    @tf.function
    def run_step(rows, labels, batch_subgroups, keys):
        with tf.GradientTape(persistent=True) as tape:
            logits = network(rows)
            dependence = critic.estimate_dependence(logits, batch_subgroups, keys)
            error = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits[:, 0])
            losses = tf.reduce_mean(error) + weight * dependence, -dependence
        for optimizer, loss, layer in zip(optimizers, losses, (network, critic), strict=True):
            optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)

    for rows in rng.integers(len(x), size=(1500, 500)):
        keys = rng.integers(2**32, size=500)
        run_step(x[rows], case.y[rows].astype("float32"), subgroups[rows], keys)
    return {"own": tf.sigmoid(network(x_test)).numpy()[:, 0]}


def adjust_to_barycenter(case, epsilon):
    """Models that are told the group, with their test scores then adjusted."""
    groups = {"sensitive_features": case.groups[1]}
    adjuster = kf.BarycenterAdjuster(epsilon=epsilon)
    ids = np.arange(len(case.test))
    return {
        name: adjuster.fit(scores, **groups).transform(scores, **groups, ids=ids)
        for name, scores in _compute_aware_scores(case).items()
    }


@lru_cache(1)
def _compute_aware_scores(case):
    return case.score_downstream_models(Dataset(*case.encode_splits(aware=True)))
