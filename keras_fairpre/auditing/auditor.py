"""Run an audit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import keras_fairpre as kf
from keras_fairpre.auditing import stress
from keras_fairpre.auditing.audit_data import (
    MAX_TEST_ROWS,
    MAX_TRAIN_ROWS,
    AuditData,
    DatasetVariant,
    encode_split,
    select_usable_rows,
)
from keras_fairpre.auditing.changes import summarize_changes
from keras_fairpre.auditing.groups import measure_watched_gaps
from keras_fairpre.auditing.image_audit import DEFAULT_SEED_COUNT, AuditInput, audit_images
from keras_fairpre.auditing.model_metrics import compute_overview
from keras_fairpre.auditing.outcomes import measure_outcomes
from keras_fairpre.auditing.report import Report
from keras_fairpre.auditing.verdicts import build_verdict, describe_table_costs
from keras_fairpre.errors import InputError, require_columns
from keras_fairpre.evaluation.downstream_models import Estimators, Trainer, resolve_estimators
from keras_fairpre.evaluation.user_model import UserModel
from keras_fairpre.metrics.gaps import require_aligned_rows
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.schema import (
    EncodedTable,
    Schema,
    identify_individuals,
    infer_schema,
    normalize_column_names,
    parse_weights,
)
from keras_fairpre.serialization.model_directory import ModelDirectory
from keras_fairpre.settings import WEIGHT_COLUMN, Settings

type Auditable = kf.TabularConverter | kf.ImageConverter | ModelDirectory | Sequence[pd.DataFrame]


def audit(
    converter: Auditable,
    train: AuditInput,
    test: AuditInput,
    *,
    downstream_model: Trainer | None = None,
    estimators: Estimators = None,
    cutoff: float | None = None,
    positive: object = None,
    sample_rows: int | None = None,
    sample_weight: tuple[ArrayLike, ArrayLike] | None = None,
    **settings: Any,
) -> Report:
    """Train downstream models on the original and on the converted table, and compare them.

    Args:
        converter: A fitted `TabularConverter` or a loaded model directory. For another tool's output,
            the pair (converted train, converted test), with rows in the original order; then name
            `target` and `sensitive`, and any other settings, as keywords. A column
            `sample_weight` in its training table weights the models.
        train, test: Original rows, with labels and sensitive columns. The converter must not
            have been fitted on `test`. Test rows of an individual who is in `train` are left out.
        downstream_model: As in `TabularConverter`. It leads the report, ahead of `estimators`. None
            is the converter's own, if it holds one.
        estimators: scikit-learn estimators, in a dict or a list; the first leads the report.
            None is the paper's five; "paper" also trains their network without early stopping.
        cutoff: The lead model's score from which a row is selected. None selects as many rows as
            are truly positive.
        positive: The class that a selection predicts. None is the converter's, or the favourable class if the labels
            identify it, as "approved" and "denied" do, and else the last in sorted order; the
            impact ratio is then reported for both selection and non-selection.
        sample_rows: How many real rows or images the report may show, before and after. None
            shows none.
        sample_weight: The weights of `train` and of `test`, in place of `weight_column`.
        **settings: For another tool's output: `target`, `sensitive` and the other column roles.

    Returns:
        The report, which prints as text and saves as HTML or JSON.

    For an `ImageConverter`, `train` and `test` are each what its `fit` takes, or a pair (x, y). The
    downstream models are `seeds` (3) ResNet18s trained from scratch, and a wider one with augmentation.
    `estimators` are Keras models to fine-tune in their place, and `downstream_model` is a deployed one.
    """
    if not isinstance(converter, Sequence):
        allowed = {"seeds"} if converter.kind == "image" else set()
        if unknown := sorted(set(settings) - allowed):
            raise InputError(f"The converter has its own settings; leave out `{unknown[0]}`.")
        settings = converter.settings.to_dict() | settings
    settings |= {} if positive is None else {"positive": positive}
    source: Conversion | Sequence[pd.DataFrame]
    if isinstance(converter, Sequence):
        base, source = Settings.from_values(**settings), converter
        # No converter reads the groups here, so they may be probabilities.
        roles = base if base.max_label_change else replace(base, blind=True)
        schema = infer_schema(normalize_column_names(train, base.get_column_names()), roles)
    elif converter.kind == "image":
        if sample_weight is not None:
            raise InputError("An image audit takes unweighted rows; leave out `sample_weight`.")
        seeds = settings.pop("seeds", DEFAULT_SEED_COUNT)
        base = kf.ImageSettings.from_values(**settings)
        return audit_images(
            converter, base, train, test, cutoff, sample_rows, seeds, estimators, downstream_model
        )
    else:
        base, schema = Settings.from_values(**settings), converter.schema
        source = cast("kf.TabularConverter | kf.SavedConverter", converter).conversion()
        if downstream_model is None:
            downstream_model = getattr(converter, "downstream_model", None)
    data = prepare_audit(
        schema, base, train, test, source, estimators, downstream_model, sample_weight
    )
    data.cutoff = cutoff
    check = getattr(converter, "check", None)
    results = compute_overview(data)
    for name, variant in data.variants.items():
        results[name]["guessing_auc"] = stress.measure_group_predictability(data, variant)
        results[name]["engineered"] = stress.evaluate_engineered_model(data, variant)
    results |= {
        "kind": "table",
        "watched": measure_watched_gaps(data),
        "segments": stress.find_worst_segments(data),
        "subsets": stress.evaluate_subsets(data),
        "chance": stress.measure_decision_flips(data),
        "outcomes": measure_outcomes(data),
        "changes": summarize_changes(data, sample_rows or 0),
        "optimum": stress.evaluate_barycenter_optimum(data),
        "upstream": check and check.to_dict()["upstream"],
        "theory": stress.estimate_theory_terms(data),
    }
    return Report(results | {"verdict": build_verdict(results, describe_table_costs(results))})


def prepare_audit(
    schema: Schema,
    settings: Settings,
    train: pd.DataFrame,
    test: pd.DataFrame,
    converter: Conversion | Sequence[pd.DataFrame],
    estimators: Estimators,
    trainer: Trainer | None,
    weights: tuple[ArrayLike, ArrayLike] | None = None,
) -> AuditData:
    """Encode, sample and convert the rows. `converter` is a `Conversion` or a pair of tables."""
    notes: list[str] = []
    old, new = [], []
    encoded_tables = [
        encode_split(schema, settings, train, "training"),
        encode_split(schema, settings, test, "test"),
    ]
    for index, (table, values) in enumerate(
        zip((train, test), weights or (), strict=bool(weights))
    ):
        require_aligned_rows(table, values)
        parsed = parse_weights(values, "`sample_weight`")
        encoded_tables[index] = replace(encoded_tables[index], weights=parsed)
    if np.array_equal(encoded_tables[0].to_matrix(), encoded_tables[1].to_matrix(), equal_nan=True):
        raise InputError("The test rows are the training rows; an audit needs held-out ones.")
    individuals = _identify_shared_individuals(schema, settings, [train, test], encoded_tables)
    train_rows = select_usable_rows(
        schema, encoded_tables[0], "training", MAX_TRAIN_ROWS, settings.seed, notes
    )
    overlap = np.isin(individuals[1], individuals[0])
    test_rows = _select_held_out_rows(schema, encoded_tables[1], overlap, settings.seed, notes)
    for index, (split_name, encoded, rows) in enumerate(
        zip(("training", "test"), encoded_tables, (train_rows, test_rows), strict=True)
    ):
        old.append(encoded[rows])
        convert_labels = split_name == "training"
        new.append(
            converter.convert_encoded(encoded[rows], convert_labels)
            if isinstance(converter, Conversion)
            else _encode_external_table(
                schema, encoded, converter[index], split_name, convert_labels
            )[rows]
        )
    models = resolve_estimators(estimators, schema.class_count, settings.seed)
    if trainer is not None:
        user_model = UserModel(trainer, schema, schema.align_column_names(train))
        models = type(models)({str(user_model): user_model} | models)
    original, converted = (DatasetVariant(schema, pair[0], pair[1], models) for pair in (old, new))
    data = AuditData(
        settings,
        original,
        converted,
        converter if isinstance(converter, Conversion) else None,
        notes=notes,
        individuals=individuals[1][test_rows],
    )
    if small := int((~data.is_measured).sum()):
        notes.append(
            f"Test rows left out of the gaps, in groups or segments too small to measure: {small:,}."
        )
    return data


def _identify_shared_individuals(
    schema: Schema,
    settings: Settings,
    tables: list[pd.DataFrame],
    encoded_tables: list[EncodedTable],
) -> list[np.ndarray]:
    """Each table's individuals, numbered across both. Canonical values hide how cells are spelt."""
    names = [column.name for column in schema.columns]
    rows = pd.DataFrame(
        {name: np.concatenate([m.get_values(name) for m in encoded_tables]) for name in names}
    )
    if schema.id is not None:
        rows[schema.id] = pd.concat(
            [schema.align_column_names(t)[schema.id].astype("str") for t in tables]
        ).array
    return np.split(identify_individuals(rows, settings), [len(tables[0])])


def _select_held_out_rows(
    schema: Schema, encoded: EncodedTable, overlap: np.ndarray, seed: int, notes: list[str]
) -> np.ndarray:
    """The indices of the usable test rows outside the mask `overlap`."""
    held_out = np.flatnonzero(~overlap)
    note = f"Test rows left out, since they copy a training row or share its id: {overlap.sum():,}."
    if overlap.any():
        notes.append(note)
    try:
        return held_out[
            select_usable_rows(schema, encoded[held_out], "test", MAX_TEST_ROWS, seed, notes)
        ]
    except InputError as error:
        if not overlap.any():
            raise
        raise InputError(
            f"{error} {note} Pass held-out rows, with ids that are unique across both tables."
        ) from None


def _encode_external_table(
    schema: Schema,
    original: EncodedTable,
    table: pd.DataFrame,
    split_name: str,
    convert_labels: bool,
) -> EncodedTable:
    """Another tool's table, with the original groups and, unless it has its own, labels and weights."""
    table, encoded = schema.align_column_names(table), original.concat()
    if len(table) != len(original):
        raise InputError(
            f"The converted {split_name} table has {len(table):,} rows and the original {len(original):,}; "
            "they must hold the same rows in the same order."
        )
    require_columns(
        [c.name for c in schema.features], table.columns, f"in the converted {split_name} table"
    )
    for index, column in enumerate(schema.features):
        encoded.features[:, index] = column.encode(table[column.name])
    if convert_labels and WEIGHT_COLUMN in table.columns.difference(
        [c.name for c in schema.columns]
    ):
        encoded = encoded.read_weights(table, WEIGHT_COLUMN)
    if convert_labels and schema.target.name in table.columns:
        encoded.target[:] = schema.target.encode(table[schema.target.name])
        if (original.has_label & ~encoded.has_label).any():
            raise InputError(
                f"The converted {schema.target.name!r} holds labels that the original lacks; spell them alike."
            )
    return encoded
