"""Fit a range of goals, budgets or modes, and recommend the most accurate converter that meets the goal."""

import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import keras_fairpre as kf
from keras_fairpre.auditing.alternatives import NOTHING, iterate_alternatives
from keras_fairpre.auditing.audit_data import AuditData, DatasetVariant
from keras_fairpre.auditing.auditor import prepare_audit
from keras_fairpre.auditing.candidates import Values, build_candidates, describe_needs
from keras_fairpre.auditing.model_metrics import (
    compute_variant_metrics,
    describe_audit,
    get_accuracy_key,
    get_gap_key,
)
from keras_fairpre.auditing.report import to_json_values
from keras_fairpre.errors import FitError, GoalMissedWarning
from keras_fairpre.evaluation.downstream_models import Estimators, Trainer
from keras_fairpre.evaluation.split import mask_latest_rows
from keras_fairpre.io.output import SWEEP_INDEX, StrPath, require_writable_path, stage_output
from keras_fairpre.metrics import hypervolume
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.schema import (
    infer_schema,
    normalize_column_names,
    prepare_table,
    sample_individuals,
)
from keras_fairpre.serialization.check_result import MET
from keras_fairpre.serialization.migrations import migrate_sweep_settings
from keras_fairpre.serialization.model_directory import compute_table_checksum
from keras_fairpre.serialization.versions import FORMAT_VERSION
from keras_fairpre.settings import Settings
from keras_fairpre.tabular.saved_converter import SavedConverter
from keras_fairpre.tabular.signature import require_exportable_names

PAGE_FILE = "sweep.html"
VALIDATION_SHARE = 0.2


class Sweep:
    """A finished sweep. `results` is the content of its sweep.json."""

    def __init__(self, path: Path, results: dict[str, Any]) -> None:
        self.path, self.results = path, results

    @property
    def recommended(self) -> SavedConverter | None:
        """The most accurate candidate that meets the goal, if one does."""
        name = self.results["recommended"]
        return SavedConverter(self.path / name) if name else None

    def to_frame(self) -> pd.DataFrame:
        """Each candidate's mean figures on the validation rows."""
        results = self.results
        keys = (results["accuracy_key"], results["gap_key"], "impact_ratio")
        rows = {
            row["name"]: {key: row["mean"][key] for key in keys if key in row["mean"]}
            | {"meets_goal": row["meets_goal"]}
            for row in [results["original"], *results["candidates"], *results["alternatives"]]
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def __str__(self) -> str:
        table = self.to_frame().to_string(float_format="{:.3f}".format)
        return "\n".join([table, *self.results["notes"], self.results["headline"]])


def sweep(
    table: pd.DataFrame,
    out: StrPath,
    *,
    vary: str = "max_gap",
    values: Values | None = None,
    downstream_model: Trainer | None = None,
    estimators: Estimators = None,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda _: None,
    **settings: Any,
) -> Sweep:
    """Fit a converter for each of `values` of the setting `vary`, and keep them all under `out`.

    A fifth of the rows is held out to compare them. Calling it again resumes an interrupted sweep.

    Args:
        table: Training rows, with the target and the sensitive columns.
        out: The output directory.
        vary: "max_gap", "max_feature_change" or "max_label_change"; or "mode", which also measures
            the simple alternatives: dropping each of the main proxies, and adjusting the scores.
        values: The values of `vary`. None uses four around the goal, four limits, or the modes
            "weights", "labels", "blind" and "features".
        downstream_model: As in `TabularConverter`. It steers each fit, and leads the comparison.
        estimators: As in `audit`.
        overwrite: Whether to replace another sweep in `out`.
        progress: Called with each candidate's name before its fit.
        **settings: Those of `TabularConverter`. Their `max_gap` is the goal to meet.

    Returns:
        The candidates' metrics, and the `recommended` converter.
    """
    base, out = Settings.from_values(**settings), Path(out)
    table = normalize_column_names(table, base.get_column_names())
    candidates = build_candidates(table, base, vary, values)
    prepared = prepare_table(table, next(iter(candidates.values())))
    require_exportable_names(prepared.rows.schema, base)
    if prepared.times is None:
        is_validation = sample_individuals(prepared.individuals, VALIDATION_SHARE, base.seed)
    else:
        is_validation = mask_latest_rows(prepared.times, VALIDATION_SHARE * len(table), base)
    train, validation = table[~is_validation], table[is_validation]
    schema = infer_schema(train, next(iter(candidates.values())))
    source = Conversion(base, schema)
    data = prepare_audit(schema, base, train, validation, source, estimators, downstream_model)

    # A user's model shows only its name there, and an estimator's parameters matter too.
    models = [data.original.estimators, *[downstream_model] * hasattr(downstream_model, "fit")]
    stored = _read_progress(out)
    stored_values, new_values = migrate_sweep_settings(stored, base.to_dict())
    identity = compute_table_checksum(table, stored_values, vary, *models)
    if stored.get("identity") == identity:
        base = Settings.from_values(**new_values)
        data, candidates = replace(data, settings=base), build_candidates(table, base, vary, values)
    else:
        require_writable_path(out, overwrite, is_directory=True)
        stored = {}
        identity = compute_table_checksum(table, base.to_dict(), vary, *models)
    completed = {row["name"]: row for row in stored.get("candidates", [])}
    original = stored.get("original") or _evaluate_candidate("original", data, data.original)
    alternatives = stored.get("alternatives", [])
    results = {"identity": identity, "original": original, "alternatives": alternatives}
    version = stored.get("format_version", FORMAT_VERSION)  # that of its identity

    def save_progress(**fields: object) -> None:
        results.update(fields, candidates=list(completed.values()), format_version=version)
        with stage_output(out / SWEEP_INDEX, overwrite=True) as draft:
            draft.write_text(json.dumps(to_json_values(results), indent=1), "utf-8")

    save_progress()
    model = None
    for name, candidate in candidates.items():
        if name in completed and (out / name).is_dir():
            continue
        progress(name)
        if model is None or vary == "mode":
            model = kf.TabularConverter(downstream_model=downstream_model, **candidate.to_dict())
            model.uses_cross_fitting = False  # the validation rows decide
        else:
            model.adjust(**{vary: getattr(candidate, vary)})  # keeps the compiled training step
        try:
            with warnings.catch_warnings(action="ignore", category=GoalMissedWarning):
                model.fit(train, verbose=0)
        except FitError as error:
            data.notes.append(f"{name} gave no converter: {error}")
            continue
        model.save_folder(out / name, overwrite=True)
        conversion, old = model.conversion(), data.original
        variant = DatasetVariant(
            schema,
            conversion.convert_encoded(replace(old.train, schema=model.schema), True),
            conversion.convert_encoded(replace(old.test, schema=model.schema), False),
            old.estimators,
        )
        completed[name] = _evaluate_candidate(name, data, variant)
        completed[name] |= {"needs": describe_needs(candidate), "estimate": model.trade_off}
        save_progress()
    for name, needs, variant in iterate_alternatives(data) if vary == "mode" else ():
        if name not in {row["name"] for row in alternatives}:
            progress(name)
            alternatives.append(_evaluate_candidate(name, data, variant) | {"needs": needs})
            save_progress()
    save_progress(**_recommend_candidate(data, vary, original, list(completed.values())))
    if vary == "mode":
        save_progress(headline=f"{results['headline']} {_describe_blind_choice(data, results)}")
    _write_page(out, to_json_values(results))
    return Sweep(out, to_json_values(results))


def _read_progress(out: Path) -> dict[str, Any]:
    """What an earlier sweep in `out` finished."""
    try:
        stored = json.loads((out / SWEEP_INDEX).read_text("utf-8"))
    except OSError, ValueError:
        return {}
    return stored if isinstance(stored, dict) else {}


def _evaluate_candidate(name: str, data: AuditData, variant: DatasetVariant) -> dict[str, Any]:
    metrics = compute_variant_metrics(data, variant, intervals=False)
    pairs = data.compute_gaps(variant.scores[variant.lead_name])
    # Half the check's allowance for noise, since choosing the best of several favours the lucky.
    is_near_goal = bool((pairs.gap - pairs.margin / 2 <= data.settings.max_gap).all())
    meets_goal = is_near_goal and metrics["models"][variant.lead_name]["verdict"] == MET
    return dict(to_json_values({"name": name, "meets_goal": meets_goal, **metrics}))


def _recommend_candidate(
    data: AuditData, vary: str, original: dict[str, Any], candidates: list[dict[str, Any]]
) -> dict[str, Any]:
    accuracy, gap, goal = get_accuracy_key(data), get_gap_key(data), f"{data.settings.max_gap:g}"
    if data.settings.has_ratio_goal:
        goal += f" with an impact ratio of {data.settings.min_impact_ratio:g}"
    feasible = [row for row in candidates if row["meets_goal"]]
    best = max(feasible, key=lambda row: row["mean"][accuracy])["name"] if feasible else None
    volumes = {}
    for model in [*original["models"], "mean"]:
        metrics = [row["mean"] if model == "mean" else row["models"][model] for row in candidates]
        volumes[model] = hypervolume(
            [(1 - f[accuracy], f[gap]) for f in metrics if f[gap] is not None]
        )
    return {
        "headline": (
            f"Use {best}: the most accurate candidate that meets the goal of {goal}."
            if best
            else f"No candidate is shown to meet the goal of {goal} on the validation rows."
        ),
        "recommended": best,
        "hypervolume": volumes,
        "setting": vary,
        "validation_rows": len(data.groups),
        **describe_audit(data),
    }


def _describe_blind_choice(data: AuditData, results: dict[str, Any]) -> str:
    """The best of the options that need nothing at decision time, as a sentence."""
    options = [results["original"], *results["candidates"], *results["alternatives"]]
    options = [row for row in options if row.get("needs", NOTHING) == NOTHING]
    lead, start = data.original.lead_name, "Of the options that need nothing at decision time,"
    if feasible := [row for row in options if row["meets_goal"]]:
        best = max(feasible, key=lambda row: row["models"][lead][get_accuracy_key(data)])
        if best["name"] == results["recommended"]:
            return "It needs nothing at decision time."
        return f"{start} the most accurate that meets it is {best['name']}."
    best = min(options, key=lambda row: row["models"][lead][get_gap_key(data)] or 1)
    return f"{start} none is shown to meet it; the lowest gap is that of {best['name']}."


def _write_page(out: Path, results: dict[str, Any]) -> None:
    from keras_fairpre.auditing.page import render_sweep_page  # noqa: PLC0415  (slow to import)

    with stage_output(out / PAGE_FILE, overwrite=True) as draft:
        draft.write_text(render_sweep_page(results), "utf-8")
