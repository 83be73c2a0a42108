"""Train downstream networks on original and on converted images, and hand their scores to the audit."""

from collections.abc import Iterable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

import keras_fairpre as kf
from keras_fairpre.auditing.audit_data import (
    MAX_TEST_ROWS,
    MAX_TRAIN_ROWS,
    AuditData,
    DatasetVariant,
    select_usable_rows,
)
from keras_fairpre.auditing.image_report import build_image_report
from keras_fairpre.auditing.report import Report
from keras_fairpre.errors import InputError
from keras_fairpre.images.inputs import ImageInput
from keras_fairpre.serialization.model_directory import ModelDirectory
from keras_fairpre.serialization.release_note import DECISION_CONTRACT
from keras_fairpre.settings import Settings, require_number

DEFAULT_SEED_COUNT = 3

# The Iterable is a tf.data.Dataset, which this package must not import.
type AuditInput = ImageInput | Iterable | tuple[ImageInput, ArrayLike]


def audit_images(
    converter: kf.TabularConverter | kf.ImageConverter | ModelDirectory,
    settings: Settings,
    train: AuditInput,
    test: AuditInput,
    cutoff: float | None,
    sample_rows: int | None,
    seeds: int,
    estimators: object,
    deployed: object,
) -> Report:
    """Train each network on the original and on the converted training data, if those differ."""
    from keras_fairpre.images.audit_models import list_trainers, score_network  # noqa: PLC0415  (TensorFlow)

    require_number("seeds", seeds, 1, 100, int)
    stored = kf.load(converter.keras_file) if isinstance(converter, ModelDirectory) else converter
    model = cast("kf.ImageConverter", stored)
    model.require_check()
    schema = model.schema
    notes: list[str] = []
    images, rows = [], []
    for split_name, data, max_count in (
        ("training", train, MAX_TRAIN_ROWS),
        ("test", test, MAX_TEST_ROWS),
    ):
        pixels, table = model.load_rows(data)
        used = select_usable_rows(schema, table, split_name, max_count, settings.seed, notes)
        images.append(pixels[used])
        rows.append(table[used])
    if np.array_equal(*images):
        raise InputError("The test images are the training images; an audit needs held-out ones.")
    converted_images, converted_rows = model.convert_training_data(images[0], rows[0])
    converted_test = model.convert_encoded(images[1], rows[1])
    before, after = {}, {}
    deployed = model.downstream_model if deployed is None else deployed
    for name, train_network in list_trainers(model.spec, seeds, estimators, deployed).items():
        network = train_network(images[0], rows[0])
        before[name] = score_network(model.spec, network, images[1])
        if model.contract != "decision":
            network = train_network(converted_images, converted_rows)
        after[name] = score_network(model.spec, network, converted_test)
    notes += [DECISION_CONTRACT] * (model.contract == "decision")
    original = DatasetVariant.from_scores(schema, rows[0], rows[1], before)
    converted = DatasetVariant.from_scores(schema, converted_rows, rows[1], after)
    data = AuditData(settings, original, converted, None, cutoff, notes)
    return build_image_report(data, images[1], converted_test, sample_rows or 0)
