"""Read what earlier releases stored. Nothing outside this module knows an earlier format.

Version 1 stored no constants and no fingerprint in a `.keras` file, and stored variables by
position, under the names of its classes.
"""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_fairpre.io.ownership import compute_checksum
from keras_fairpre.serialization.versions import require_version
from keras_fairpre.settings import Settings

type Json = dict[str, Any]
type State = Mapping[str, Any]  # Keras variables, networks and optimizers, by their stored names

_V1_SETTINGS = """target sensitive criterion within max_gap fairness_weight max_feature_change
    max_label_change max_group_change max_row_changes only_up only_down max_step never_between link
    unlink blind id freeze watch drop categorical numeric task preset distance inner_steps steps
    seed max_pixel_change image_size width converter_width realism frozen_upstream"""
_V1_CONSTANTS = {
    "level_alignment": 16,
    "max_standard_score": 6.0,
    "hidden_width": 64,
    "hidden_layer_count": 2,
    "label_hidden_layer_count": 0,
    "residual_block_count": 4,
    "paper_keep_logit": 0.0,
    "keep_odds": 150.0,
    "label_keep_odds": 20.0,
    "max_logit": 30.0,
    "value_salt_seed": 0,
    "max_quantile_move": 1.0,
    "shift_slot_count": 256,
    "shift_rank": 16,
    "rank_threshold_count": 24,
    "chroma_scale": 0.2,
    "max_patch_size": 4,
    "min_pooled_side": 48,
    "group_channel_count": 4,
    "label_knot_count": 12,
    "label_salt_seed": 5,
    "contract": "all",
}
# Each layer's present name: its version 1 name, and its variables in the order of their creation.
_V1_LAYERS = {
    "": ("", "step"),
    "budget": ("constraints/{hinge}budget", "setting_limits duals"),
    "group_budget": ("constraints/budget_1", "setting_limits duals"),
    "adaptive_change_penalty": ("constraints/thrift", "duals setting_limits"),
    "change_penalty": ("constraints/price", "weight"),
    "frequency_growth": ("constraints/growth_cap", "setting_limits duals"),
    "implausible_pairs": ("constraints/odd_pairs", "progress pair_weights"),
    "mean_images": ("constraints/mean_images", "sums"),
    "realism": ("constraints/realism", ""),
    "objective": ("objective", "hessian gradient"),
    "critic": ("critic", "setting_target_gap correction duals"),
    "tracker": ("meter", "thresholds tallies"),
}
_V1_LABEL_SHIFT_VARIABLES = ["knots", "shifts"]
_LATER_VARIABLES = ("/is_selected", "rate_scale")  # their initial values suit version 1


def select_version_1_settings(settings: Mapping[str, object]) -> dict[str, object]:
    """The settings that version 1 had, in its order. Its fingerprints and sweeps hash them."""
    return {name: settings[name] for name in _V1_SETTINGS.split() if name in settings}


def migrate_settings(settings: Json) -> Json:
    """Stored settings in the present format. Version 1 had no goal for the impact ratio."""
    return {"min_impact_ratio": 0.0} | settings


def migrate_sweep_settings(sweep: Json, settings: Json) -> tuple[Json, Json]:
    """The settings that a stored sweep's identity hashes, and those to resume it with."""
    if sweep.get("format_version") != 1:
        return settings, settings
    earlier = select_version_1_settings(settings)
    defaults = Settings().to_dict()
    if any(settings[name] != defaults[name] for name in settings.keys() - earlier.keys()):
        return settings, settings
    return earlier, migrate_settings(earlier)


def migrate_index(index: Json) -> Json:
    """A model directory's index in the present format, with its own `format_version`."""
    if index["format_version"] > 1:
        return index
    sensitive = [_add_rare_share(column) for column in index["schema"]["sensitive"]]
    if check := index["check"]:
        label = ["the true label"] * (check["criterion"] == "separation")
        index = index | {"check": check | {"conditions": label + check["within"]}}
    additions: Json = {"relations": {}, "protected": [], "monotone": [], "shifted": {}}
    additions |= {"tilt": "", "reliability": 1.0}
    schema = index["schema"] | {"sensitive": sensitive} | additions
    return index | {
        "contract": "all",
        "schema": schema,
        "settings": migrate_settings(index.get("settings", {})),
    }


def migrate_build_config(config: Json, settings: Mapping[str, object]) -> Json:
    """A `.keras` file's build configuration in the present format."""
    require_version(config["format_version"], "This .keras file")
    if config["format_version"] > 1:
        return config
    width = settings.get("width") or (16 if np.sum(config["counts"]) < 50_000 else 32)
    constants = _V1_CONSTANTS | {"width": width, "image_shape": config.get("image_shape")}
    return migrate_index(config) | {"constants": constants}


def _add_rare_share(column: Json) -> Json:
    """Version 1 shows a number's rare values only by a grid, or by a range wider than its pools."""
    if column["kind"] != "number":
        return column
    pools, unit = column["pools"], 10.0 ** -column["decimals"]
    is_grid = len(pools) > 3 and np.diff([pool[0] for pool in pools]).min() > 1.5 * unit
    is_wider = column["low"] < pools[0][0] or column["high"] > pools[-1][-1]
    return column | {"rare_share": 1.0 if is_grid else 1e-3 * is_wider}


def get_stored_fingerprint(config: Json, settings: Mapping[str, object], state: State) -> str:
    """The fingerprint that a `.keras` file had when it was stored, once `state` is loaded."""
    if config["format_version"] > 1:
        return str(config["fingerprint"])
    fields = [select_version_1_settings(settings), config["schema"], config["untouched"]]
    layers = ["features/converter", "labels/converter", "labels/budget", "labels/change_penalty"]
    content = [json.dumps(fields, sort_keys=True).encode()]
    for layer in layers:  # each one's own variables, and then its network's
        names = sorted(
            (n for n in _select_version_1_state(state) if n.startswith(f"{layer}/")),
            key=_get_variable_rank,
        )
        for holder in map(state.__getitem__, names):
            arrays = holder.get_weights() if hasattr(holder, "layers") else [holder.numpy()]
            content += [array.tobytes() for array in arrays]
    return compute_checksum(b"".join(content))[:16]


def load_version_1_variables(store: Any, state: State) -> None:
    """Load all of `state` from the weights file behind `store`, which Keras gives a model."""
    import h5py  # noqa: PLC0415  (conversion starts faster)

    file = store.h5_file
    for name, holder in _select_version_1_state(state).items():
        path = _get_version_1_path(name, file, state)
        if hasattr(holder, "layers"):  # only Keras knows the layout of a user's network
            with tempfile.TemporaryDirectory() as directory:
                with h5py.File(network_path := Path(directory, "network.weights.h5"), "w") as copy:
                    for key, child in file[f"{path}/{holder.name}"].items():
                        copy.copy(child, key)
                holder.load_weights(network_path)
        elif hasattr(holder, "iterations"):
            holder.load_own_variables(file[f"{path}/vars"])
        else:
            holder.assign(file[f"{path}/vars/{_get_variable_rank(name)}"][()])


def _select_version_1_state(state: State) -> State:
    return {name: holder for name, holder in state.items() if not name.endswith(_LATER_VARIABLES)}


def _get_variable_rank(name: str) -> float:
    """A variable's index within its version 1 layer; infinity for a network."""
    *_, layer, variable = ["", *name.split("/")]
    if variable.startswith("group_allowance_"):
        return 1 + int(variable.rpartition("_")[2])
    names = _V1_LAYERS[layer][1].split() if layer in _V1_LAYERS else ["allowance"]
    names = _V1_LABEL_SHIFT_VARIABLES if variable in _V1_LABEL_SHIFT_VARIABLES else names
    return names.index(variable) if variable in names else np.inf


def _get_version_1_path(name: str, file: Any, state: State) -> str:
    """The group of an optimizer, or of the layer that held a variable or a network."""
    *layers, variable = name.split("/")
    if not layers and variable.endswith("optimizer"):
        return variable
    converters = sorted(file["layers/parts"].get("converters", []))
    if layers[1:] == ["converter"]:
        if "labels/converter/teacher" in state and layers[0] == "labels":
            return "layers/parts/labels"
        return f"layers/parts/converters/{converters[0 if layers[0] == 'features' else -1]}"
    hinge = "hinge_" if "objective/critic/network" in state else ""
    parts = [_V1_LAYERS.get(layer, (layer,))[0].format(hinge=hinge) for layer in layers]
    return "/".join(["layers/parts", *parts, *(["optimizer"] if variable == "optimizer" else [])])
