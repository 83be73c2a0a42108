"""The networks that an audit of images trains, as different recipients would."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import keras
import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.images import downstream_model, networks
from keras_fairpre.images.downstream_model import EPOCH_COUNT, Augmentation
from keras_fairpre.images.own_network import wrap_deployed_network
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.layers.networks import NetworkFactory
from keras_fairpre.layers.precision import use_float32
from keras_fairpre.schema import EncodedTable
from keras_fairpre.training.batches import encode_labels

type Trainer = Callable[[np.ndarray, EncodedTable], keras.Model]

_AUGMENTATION = Augmentation(shift=0.06)
_WIDTH_FACTOR = 3
_FINE_TUNING = 3, _AUGMENTATION, 5e-4  # the epochs and the learning rate, too


def list_trainers(
    spec: ImageSpec, seed_count: int, estimators: object, deployed: object
) -> dict[str, Trainer]:
    """By name: any `deployed` network; then the user's `estimators`, or else our ResNet18s."""
    seed, trainers = spec.settings.seed, dict[str, Trainer]()
    if deployed is not None:
        trainers["deployed network"] = lambda images, _: wrap_deployed_network(
            deployed, spec, images
        )
    if estimators is None:
        for index in range(1, seed_count + 1):
            trainers[f"ResNet18 #{index}"] = partial(
                downstream_model.train_new_network, spec, seed=seed + index
            )
        return trainers | {"wide ResNet18": partial(_train_wide_network, spec)}
    if isinstance(estimators, Sequence) and not isinstance(estimators, str):
        estimators = {f"{k}. {getattr(m, 'name', '')}": m for k, m in enumerate(estimators, 1)}
    if not isinstance(estimators, Mapping) or not all(
        isinstance(m, keras.Model) for m in estimators.values()
    ):
        raise InputError(
            f"For images, `estimators` must be Keras models in a dict or a list. Received: {estimators!r}"
        )
    return trainers | {name: partial(_fine_tune, spec, body) for name, body in estimators.items()}


def score_network(spec: ImageSpec, network: keras.Model, images: np.ndarray) -> np.ndarray:
    """[rows, outputs]: predictions in float64, since float32 probabilities would tie."""
    return spec.decode_predictions(
        downstream_model.create_scorer(network, spec.task)(images).astype(float)
    )


@use_float32()
def _train_wide_network(spec: ImageSpec, images: np.ndarray, rows: EncodedTable) -> keras.Model:
    network = downstream_model.build_network(
        spec, rng := np.random.default_rng(spec.settings.seed), _WIDTH_FACTOR
    )
    data = images, encode_labels(rows), spec.task, rng
    downstream_model.train_network(network, *data, EPOCH_COUNT, _AUGMENTATION)
    return network


@use_float32()
def _fine_tune(
    spec: ImageSpec, body: keras.Model, images: np.ndarray, rows: EncodedTable
) -> keras.Model:
    """A copy of `body`, with its weights, under a new head."""
    rng, features = (
        np.random.default_rng(spec.settings.seed),
        networks.copy_with_pooling(NetworkFactory(body), spec.constants),
    )
    network = networks.add_logits(features, spec.task.output_count, rng, "teacher")
    downstream_model.train_network(
        network, images, encode_labels(rows), spec.task, rng, *_FINE_TUNING
    )
    return network
