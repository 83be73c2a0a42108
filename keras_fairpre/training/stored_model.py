"""A converter's identity and storage: its configuration, variables, fingerprint and check."""

import json
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import keras
import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.io.ownership import compute_checksum
from keras_fairpre.layers.encoding import EncodingConstants
from keras_fairpre.layers.networks import NetworkFactory, UserNetwork
from keras_fairpre.layers.prebuilt_layer import StateHolder
from keras_fairpre.layers.precision import use_float32
from keras_fairpre.schema import Schema
from keras_fairpre.serialization import migrations
from keras_fairpre.serialization.check_result import CheckResult
from keras_fairpre.serialization.versions import FORMAT_VERSION
from keras_fairpre.settings import Settings
from keras_fairpre.training.bilevel_model import OPTIMIZER_NAMES, BilevelModel
from keras_fairpre.training.components import ModelSpec, Recipe
from keras_fairpre.training.variables import assign_arrays, compute_arrays_checksum, read_arrays

_FINGERPRINT_LENGTH = 16


@dataclass
class _UntrackedState:
    """State that Keras must not track or serialise."""

    networks: Mapping[str, NetworkFactory]
    spec_checksum: str = ""
    check: CheckResult | None = None
    checked_checksum: str = ""  # of the converter that `check` and `fingerprint` are about
    fingerprint: str = ""  # a stored one outlives a change in how it is computed
    loading_config: dict[str, Any] | None = None  # from `build_from_config`, until the weights load


class StoredModel(BilevelModel):
    """Stores its variables by name, so that a refactoring can't misplace one.

    A subclass sets the class attributes, and supplies the recipe and the output settings.
    """

    kind: ClassVar[str]
    settings_class: ClassVar[type[Settings]]
    constants_class: ClassVar[type[EncodingConstants]]
    spec_class: ClassVar[type[ModelSpec]]
    network_roles: ClassVar[tuple[str, ...]]
    spec: ModelSpec

    def __init__(
        self,
        *,
        networks: Mapping[str, UserNetwork] | None = None,
        name: str | None = None,
        **settings: object,
    ) -> None:
        validated = self.settings_class.from_values(**settings)
        super().__init__(name)
        if unknown := sorted(set(networks or {}) - set(self.network_roles)):
            raise InputError(
                f"The keys of `networks` must be among {self.network_roles}. Received: {unknown}"
            )
        factories = {role: NetworkFactory(network) for role, network in (networks or {}).items()}
        self.settings, self._state = validated, _UntrackedState(factories)
        self.is_identity = False  # the data met the goal, so nothing is converted

    @property
    def schema(self) -> Schema:
        """Each column's role and levels."""
        self.require_fitted()
        return self.spec.schema

    @property
    def fingerprint(self) -> str:
        """Sixteen hexadecimal digits that cover what determines the output."""
        state, checksum = self._state, self.compute_inference_checksum()
        is_checked = checksum == state.checked_checksum
        return state.fingerprint if is_checked else checksum[:_FINGERPRINT_LENGTH]

    @property
    def check(self) -> CheckResult | None:
        """The result of the fit's check. None until a fit ends, and once its weights change."""
        state = self._state
        is_current = state.check and state.checked_checksum == self.compute_inference_checksum()
        return state.check if is_current else None

    def record_check(self, check: CheckResult | None, fingerprint: str | None = None) -> None:
        """Bind `check`, and any stored `fingerprint`, to the converter as it is now."""
        state, checksum = self._state, self.compute_inference_checksum()
        state.check, state.checked_checksum = check, checksum
        state.fingerprint = fingerprint or checksum[:_FINGERPRINT_LENGTH]

    def compute_inference_checksum(self) -> str:
        """A checksum of the schema, constants, settings and variables that inference uses."""
        converters = {} if self.is_identity else self.components.converters
        state = {k: v for name, c in converters.items() for k, v in c.iterate_state(f"{name}/")}
        return compute_arrays_checksum(read_arrays(state), self._state.spec_checksum)

    @use_float32()
    def build_from_spec(
        self,
        schema: Schema,
        subgroup_counts: np.ndarray,
        constants: EncodingConstants,
        reuse_graph: bool = False,
    ) -> None:
        """Build new components for the current settings."""
        state = self._state
        self.spec = self.spec_class(
            self.settings, schema, subgroup_counts, constants, state.networks
        )
        inputs = [self.kind, schema.to_dict(), constants.to_dict(), self.get_output_settings()]
        state.spec_checksum = compute_checksum(json.dumps(inputs, sort_keys=True).encode())
        state.check, state.checked_checksum = None, ""
        self.build_components(self.create_recipe(), reuse_graph)

    def select_output_names(self, names: Iterable[str]) -> list[str]:
        """Those of a call's input `names` that it returns."""
        return [n for n in names if n not in (*self.settings.sensitive, *self.settings.drop)]

    def create_recipe(self) -> Recipe:
        """The recipe for `spec`."""
        raise NotImplementedError

    def get_output_settings(self) -> Mapping[str, object]:
        """The settings that affect the output other than through training, as JSON values."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        templates = {role: factory.template for role, factory in self._state.networks.items()}
        if None in templates.values() and not self._components:
            raise InputError("A function in `networks` can't be stored; call fit() first.")
        used = {role: template for role, template in templates.items() if template is not None}
        networks = keras.saving.serialize_keras_object(used)
        return {"name": self.name, "networks": networks, **self.settings.to_dict()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The inverse of `get_config`."""
        networks = keras.saving.deserialize_keras_object(config["networks"])
        return cls(**migrations.migrate_settings(config) | {"networks": networks})

    def get_metadata(self) -> dict[str, Any]:
        """What every export, model directory and `.keras` file says about its converter."""
        return {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "fingerprint": self.fingerprint,
            "settings": self.settings.to_dict(),
            "schema": self.schema.to_dict(),
            "check": (check := self.check) and check.to_dict(),
        }

    def get_build_config(self) -> dict[str, Any] | None:
        """What the fit learned outside its variables."""
        if not self._components:
            return None
        counts, constants = self.spec.subgroup_counts.tolist(), self.spec.constants.to_dict()
        learned = {"counts": counts, "constants": constants, "untouched": self.is_identity}
        return self.get_metadata() | learned

    def build_from_config(self, config: dict[str, Any]) -> None:
        """The inverse of `get_build_config`, for every released format version."""
        current = migrations.migrate_build_config(config, self.settings.to_dict())
        constants = self.constants_class.from_dict(current["constants"])
        schema = Schema.from_dict(current["schema"])
        self.build_from_spec(schema, np.array(current["counts"]), constants)
        self.is_identity, self._state.loading_config = current["untouched"], config

    def collect_state(self) -> dict[str, StateHolder]:
        """Every variable, network and optimizer, by its stored name."""
        optimizers = {name: getattr(self, name) for name in OPTIMIZER_NAMES}
        return dict(self.components.iterate_state()) | optimizers

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        """Store all variables under the model itself, with their checksum."""
        arrays = read_arrays(self.collect_state()) if self._components else {}
        for name, array in arrays.items():
            store[name.replace("/", ".")] = array
        store["checksum"] = np.frombuffer(compute_arrays_checksum(arrays).encode(), "uint8")

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        """The inverse of `save_own_variables`, for every released format version."""
        arrays = {key.replace(".", "/"): store[key] for key in store.keys()}  # noqa: SIM118
        checksum = arrays.pop("checksum", None)
        if checksum is not None and checksum.tobytes().decode() != compute_arrays_checksum(arrays):
            raise InputError("The stored weights are damaged: their checksum differs.")
        if not self._components and not arrays:
            return
        state = self.collect_state()
        if checksum is None:
            migrations.load_version_1_variables(store, state)
        else:
            assign_arrays(state, arrays)
        if config := self._state.loading_config:
            settings, self._state.loading_config = self.settings.to_dict(), None
            fingerprint = migrations.get_stored_fingerprint(config, settings, state)
            check = migrations.migrate_index(config)["check"]
            self.record_check(check and CheckResult.from_dict(check), fingerprint)

    def __dir__(self) -> list[str]:
        """Keras stores whatever it finds here, under paths that follow the code's structure."""
        hidden = {"layers", "components", "_components", *OPTIMIZER_NAMES}
        return [name for name in super().__dir__() if name not in hidden]
