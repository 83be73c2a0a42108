"""Start a fit from an earlier converter, so that models trained on its release keep working."""

from os import PathLike
from typing import TYPE_CHECKING, cast

import keras
import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.layers.prebuilt_layer import SETTING_PREFIX
from keras_fairpre.schema import MIN_TABLE_ROWS, PreparedTable, prepare_table, validate_rules
from keras_fairpre.settings import Settings
from keras_fairpre.tabular.saved_converter import SavedConverter
from keras_fairpre.training.variables import assign_arrays, read_arrays

if TYPE_CHECKING:
    from keras_fairpre.tabular.model import TabularConverter

# The other settings decide which columns, levels and networks there are.
_CHANGEABLE_SETTINGS = {
    *("max_gap", "fairness_weight", "max_feature_change", "max_label_change", "max_row_changes"),
    *("only_up", "only_down", "max_step", "never_between", "inner_steps", "steps", "seed", "drop"),
    *("min_impact_ratio", "min_selection_rate", "positive", "weight_column", "time_column"),
}
_START_SHARE = 0.5  # of the schedule: the learning rate is then too low to reach another optimum
_NOTABLE_SHARE = 0.01  # of new values in a column


class WarmStartState:
    """A copy of what a refit needs from the earlier converter, which may be the model itself."""

    def __init__(self, start_from: object, settings: Settings) -> None:
        source = start_from
        if isinstance(source, str | PathLike):
            source = SavedConverter(source)
        if isinstance(source, SavedConverter):
            source = keras.saving.load_model(source.keras_file)
        if getattr(source, "kind", None) != "table":
            raise InputError(
                "`start_from` must be a fitted TabularConverter or its model directory. "
                f"Received: {type(start_from).__name__}"
            )
        model = cast("TabularConverter", source)
        _validate_settings(model.settings, settings, [c.name for c in model.schema.features])
        self.spec, self.is_identity = model.spec, model.is_identity
        self._is_trained = model.components.completed_steps > 0
        self.conversion = model.conversion()
        self.arrays = read_arrays(dict(model.components.iterate_state()))

    def prepare_table(
        self, table: pd.DataFrame, settings: Settings, weights: np.ndarray | None
    ) -> PreparedTable:
        """Encode the new rows in the earlier converter's levels."""
        schema = self.spec.schema
        table = schema.align_column_names(table)
        known = {column.name for column in schema.columns} | settings.get_column_names()
        if unknown := [name for name in table.columns if name not in known]:
            raise InputError(
                f"The earlier converter was not fitted on {format_values(unknown)}; name it in "
                "`drop`, or fit without `start_from`."
            )
        validate_rules(schema, settings)
        return prepare_table(table, settings, schema, weights)

    def inspect_split(self, evaluator: DownstreamEvaluator) -> None:
        """Refuse too few usable rows, and note the columns that have many new values."""
        schema = self.spec.schema
        if len(evaluator.train) < MIN_TABLE_ROWS:
            raise InputError(
                f"A refit needs {MIN_TABLE_ROWS} training rows with a label and a group that the "
                f"earlier converter knows. Received: {len(evaluator.train)}"
            )
        for column, values in zip(schema.features, evaluator.train.features.T, strict=True):
            if (
                share := column.mask_out_of_distribution(values).mean() - column.shares[0]
            ) > _NOTABLE_SHARE:
                evaluator.notes.append(
                    f"{share:.0%} of {column.name!r} is new to the earlier converter, whose levels "
                    "a refit keeps."
                )

    def restore_weights(self, model: TabularConverter) -> None:
        """Give a newly built `model` the earlier weights, late in its schedule."""
        if self._is_trained:
            state = model.components.iterate_state()
            assign_arrays({k: v for k, v in state if SETTING_PREFIX not in k}, self.arrays)
            model.set_step(int(_START_SHARE * model.recipe.step_count))


def _validate_settings(earlier: Settings, settings: Settings, feature_names: list[str]) -> None:
    old, new = earlier.to_dict(), settings.to_dict()
    changed = [name for name in old if name not in _CHANGEABLE_SETTINGS and old[name] != new[name]]
    if bool(earlier.max_label_change) != bool(settings.max_label_change):
        changed.append("max_label_change")
    is_frozen = [[s.get_change_limit(n) == 0 for n in feature_names] for s in (earlier, settings)]
    if is_frozen[0] != is_frozen[1]:
        changed.append("max_feature_change")
    if set(settings.drop) & set(feature_names):
        changed.append("drop")
    for name in changed:
        raise InputError(
            f"A refit must keep `{name}` as the earlier converter has it, {old[name]!r}; change it "
            f"back, or fit without `start_from`. Received: {name}={new[name]!r}"
        )
