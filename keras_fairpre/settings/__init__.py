"""A converter's settings: one definition for Keras, scikit-learn and the command line.

To add a setting, add a field. Its validation, documentation and flag follow from the field.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from itertools import combinations, product
from numbers import Real
from typing import Annotated, Any, Literal, Self

from keras_fairpre.errors import InputError
from keras_fairpre.settings.criteria import CRITERIA, Criterion, CriterionName
from keras_fairpre.settings.validation import (
    ColumnLists,
    Columns,
    Label,
    NumberByName,
    NumberOrByColumn,
    Range,
    Switch,
    Texts,
    ValueListsByColumn,
    create_value_error,
    define_setting,
    document_settings,
    to_builtin,
    validate_fields,
)

WEIGHT_COLUMN = "sample_weight"  # what `reweight` adds to training rows
IMAGE_KEY = "image"  # the pixels' key in `x`, and their input name in an export
FROZEN_COLUMN_SETTINGS = ("freeze", "watch", "within")  # their columns never change
MOVE_RULE_SETTINGS = (
    "only_up",
    "only_down",
    "max_step",
    "never_between",
    "link",
    "monotone_columns",
)
RELATION_SETTINGS = ("relations", "unrelated")
SWEEPABLE_SETTINGS = ("max_gap", "max_feature_change", "max_label_change")
MODES = {  # what a sweep sets for each; it gives "labels" a limit if the owner gave none
    "weights": {"reweight": True, "blind": False, "max_label_change": 0},
    "labels": {"reweight": False, "blind": False, "max_feature_change": 0},
    "blind": {"reweight": False, "blind": True, "max_label_change": 0},
    "features": {"reweight": False, "blind": False, "max_label_change": 0},
}
PERIODS = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}  # pandas frequencies
COLUMNS, LIMITS, RULES, TRAINING = "columns", "goal and limits", "rules for moves", "training"

_ROLE_SETTINGS = ("target", "sensitive", "id", "drop")
_SINGLE_COLUMN_SETTINGS = ("target", "id", "weight_column", "time_column")
_DISJOINT_SETTINGS = (  # pairs that can't name the same column
    *combinations(_ROLE_SETTINGS, 2),
    *product(_ROLE_SETTINGS, (*FROZEN_COLUMN_SETTINGS, *MOVE_RULE_SETTINGS, "max_feature_change")),
    *product(
        ("mutable_columns",),
        (*_ROLE_SETTINGS, *FROZEN_COLUMN_SETTINGS, "weight_column", "time_column"),
    ),
    *product(("monotone_columns",), ("max_step", "never_between", "link")),
    *product(("weight_column", "time_column"), ("target", "sensitive", *MOVE_RULE_SETTINGS)),
    *product(("weight_column",), ("time_column", "id", *FROZEN_COLUMN_SETTINGS)),
    *(("categorical", "numeric"), ("only_up", "only_down"), ("link", "unlink")),
)


@document_settings
@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """The settings of a tabular converter. `from_values` validates them; `__init__` does not."""

    target: str = define_setting("target", COLUMNS, "The label's column.")
    sensitive: Columns = define_setting(
        (),
        COLUMNS,
        "The columns that define the groups. Their intersections are groups. In a mode that needs "
        "no group at decision time, they may hold each group's probability.",
    )
    criterion: CriterionName = define_setting(
        "independence",
        LIMITS,
        "Whose scores are distributed alike across groups: everyone's, those of rows with the "
        "same true label (separation), or those of truly `positive` rows (equal_opportunity).",
    )
    positive: Label = define_setting(
        None,
        LIMITS,
        "The favourable class; for regression, 'high' or 'low'. Without it, the impact ratio is "
        "held at both ends of the score.",
    )
    within: Columns = define_setting(
        (), COLUMNS, "Legitimate factors. Groups are compared among rows that share their values."
    )
    max_gap: Annotated[float, Range(0.001, 1)] = define_setting(
        0.05,
        LIMITS,
        "The goal: the largest difference in selection rate between two groups, at any "
        "threshold, for a downstream model trained from scratch on converted rows.",
    )
    min_impact_ratio: Annotated[float, Range(0, 0.99)] = define_setting(
        0.8,
        LIMITS,
        "The second goal, under independence: the least ratio of two groups' selection rates. "
        "0 turns it off.",
    )
    min_selection_rate: Annotated[float, Range(0.01, 0.9)] = define_setting(
        0.1, LIMITS, "The smallest share of rows to be selected. The ratio is held from there up."
    )
    max_overall_gap: Annotated[float, Range(0.001, 1)] | None = define_setting(
        None, LIMITS, "With `within`, a goal for the gap over all rows as well."
    )
    fairness_weight: Annotated[float, Range(0, 1e6)] | None = define_setting(
        None, TRAINING, "A fixed weight of fairness in the loss, instead of a goal."
    )
    max_feature_change: NumberOrByColumn[Annotated[float, Range(0)]] = define_setting(
        None,
        LIMITS,
        "The fraction of rows in which each column may change: one number, or one for each "
        "named column. In the paper preset, a limit on the mean distance.",
    )
    max_label_change: Annotated[float, Range(0)] = define_setting(
        0.0, LIMITS, "The same limit as `max_feature_change`, for the training labels."
    )
    max_group_change: NumberByName[Annotated[float, Range(0, 1)]] = define_setting(
        None, RULES, "As `max_feature_change`, within each named group, such as 'sex=Female'."
    )
    mutable_columns: Columns = define_setting(
        (),
        RULES,
        "The only features that may change. A protected one must be named here to change.",
    )
    max_changed_columns: Annotated[int, Range(1, 10**6)] | None = define_setting(
        None, RULES, "The maximum number of columns that change in any row; the fit chooses them."
    )
    monotone_columns: Columns = define_setting(
        (), RULES, "Numbers for which a higher value never converts lower, or changes another cell."
    )
    max_row_changes: Annotated[int, Range(1, 10**6)] | None = define_setting(
        None, RULES, "The maximum number of cells that change in one row."
    )
    only_up: Columns = define_setting((), RULES, "Numbers or dates that may only increase.")
    only_down: Columns = define_setting((), RULES, "Numbers or dates that may only decrease.")
    max_step: NumberByName[Annotated[float, Range(0)]] = define_setting(
        None, RULES, "For each named column, the maximum change of a number; for a date, in days."
    )
    never_between: ValueListsByColumn = define_setting(
        None, RULES, "For each named column, lists of values. No value becomes another in its list."
    )
    link: ColumnLists = define_setting(
        (), RULES, "Lists of columns that change together, to combinations seen in training."
    )
    unlink: Columns = define_setting(
        (), RULES, "Columns that are exempt from the links and relations that the fit finds."
    )
    relations: Texts = define_setting(
        (), RULES, "Relations to keep, such as 'total = pay + bonus' or 'opened <= closed'."
    )
    unrelated: ColumnLists = define_setting(
        (), RULES, "Lists of columns among which the fit keeps no link or relation that it finds."
    )
    blind: Switch = define_setting(False, LIMITS, "Convert features without the sensitive columns.")
    reweight: Switch = define_setting(
        False,
        LIMITS,
        "Give training rows a weight in place of changing them. With `blind`, do both.",
    )
    id: str | None = define_setting(
        None, COLUMNS, "The row identifier's column. It seeds the row's noise; it is not learned."
    )
    weight_column: str | None = define_setting(
        None, COLUMNS, "The column of sampling weights. It is not a feature, and is not changed."
    )
    time_column: str | None = define_setting(
        None, COLUMNS, "A column of dates or numbers. The check holds out the latest rows."
    )
    freeze: Columns = define_setting((), COLUMNS, "Columns that are read and never changed.")
    watch: Columns = define_setting(
        (), COLUMNS, "Further sensitive columns, which are frozen and measured but have no goal."
    )
    drop: Columns = define_setting((), COLUMNS, "Columns to omit from the fit and the output.")
    categorical: Columns = define_setting((), COLUMNS, "Columns of numbers to read as categories.")
    numeric: Columns = define_setting(
        (), COLUMNS, "Columns to read as numbers, though they resemble ids or hold some text."
    )
    task: Literal["auto", "classification", "regression"] = define_setting(
        "auto", TRAINING, "The prediction task; 'auto' infers it from the target."
    )
    preset: Literal["default", "paper"] = define_setting(
        "default", TRAINING, "The recipe; 'paper' is Algorithm 1 of Sohn, Lin and Song as printed."
    )
    distance: Literal["absolute", "squared"] = define_setting(
        "absolute", TRAINING, "The paper preset's distance between numbers."
    )
    inner_steps: Annotated[int, Range(1, 100)] = define_setting(
        1, TRAINING, "Updates of the upstream model and the critic for each converter update."
    )
    steps: Annotated[int, Range(1, 10**9)] | None = define_setting(
        None, TRAINING, "The number of training steps. By default, the preset chooses it."
    )
    seed: Annotated[int, Range(0, 2**31 - 1)] = define_setting(
        0, TRAINING, "The random seed. The same seed and data give the same converter."
    )

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Validate and normalize settings.

        Args:
            **values: Settings by name. A list may be a tuple, a set, an array or a pandas index.

        Returns:
            The settings, with a tuple of distinct names for each list of columns.

        Raises:
            InputError: A name is unknown, a value is invalid, or two values conflict.
        """
        names = cls.get_field_names()
        if unknown := sorted(set(values) - set(names)):
            hint = "see help(keras_fairpre.Settings)."
            if matches := get_close_matches(unknown[0], names, n=1):
                hint = f"did you mean `{matches[0]}`?"
            raise InputError(f"There is no setting {unknown[0]!r}; {hint}")
        settings = validate_fields(cls, cls(**values).to_dict())
        settings._validate_combination()
        return settings

    @classmethod
    def get_field_names(cls) -> list[str]:
        """Return the settings' names, without the parameters that an estimator adds."""
        return [field.name for field in fields(Settings)]

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values, which `from_values` takes as keyword arguments."""
        return {name: to_builtin(getattr(self, name)) for name in self.get_field_names()}

    @property
    def has_goal(self) -> bool:
        """Whether the fit adapts the fairness weight to reach `max_gap`."""
        return self.fairness_weight is None and self.preset != "paper"

    @property
    def has_ratio_goal(self) -> bool:
        """Whether `min_impact_ratio` applies."""
        return self.min_impact_ratio > 0 and self.get_criterion().equalizes_rates

    @property
    def converts_labels(self) -> bool:
        """Whether training rows get other labels, or weights."""
        return bool(self.max_label_change or self.reweight)

    @property
    def reads_groups(self) -> bool:
        """Whether conversion at decision time may need the sensitive columns."""
        return not (self.blind or self.reweight or self.max_feature_change == 0)

    def get_criterion(self) -> Criterion:
        """Return the object that `criterion` names."""
        return CRITERIA[self.criterion](self.positive)

    def get_change_limit(self, column: str) -> float | None:
        """Return the limit on the change of the feature `column`: 0 if frozen, None if unset."""
        if any(column in getattr(self, name) for name in FROZEN_COLUMN_SETTINGS):
            return 0.0
        if self.reweight and not self.blind:
            return 0.0
        if column == self.time_column or (
            self.mutable_columns and column not in self.mutable_columns
        ):
            return 0.0
        if isinstance(self.max_feature_change, Mapping):
            return self.max_feature_change.get(column)
        return self.max_feature_change

    def get_column_names(self) -> set[str]:
        """Return every column that a setting names."""
        return {name for names in self.get_columns_by_setting().values() for name in names}

    def get_columns_by_setting(self) -> dict[str, Sequence[str]]:
        """Return the columns that each setting names."""
        limits = self.max_feature_change
        columns = {name: getattr(self, name) for name in _SINGLE_COLUMN_SETTINGS}
        return {
            **{name: [] if column is None else [column] for name, column in columns.items()},
            "max_feature_change": list(limits) if isinstance(limits, Mapping) else [],
            "max_step": list(self.max_step or {}),
            "never_between": list(self.never_between or {}),
            "link": [name for names in self.link for name in names],
            "unrelated": [name for names in self.unrelated for name in names],
            **{f.name: getattr(self, f.name) for f in fields(self) if f.type is Columns},
        }

    def _validate_combination(self) -> None:
        """Raise `InputError` if values that are valid separately conflict."""
        if not self.sensitive:
            raise create_value_error("sensitive", "must name at least one column", self.sensitive)
        columns = self.get_columns_by_setting()
        for first, second in _DISJOINT_SETTINGS:
            if shared := sorted(set(columns[first]) & set(columns[second])):
                raise InputError(
                    f"Column {shared[0]!r} is named in both `{first}` and `{second}`; choose one."
                )
        if self.max_feature_change == 0 and not self.converts_labels:
            raise InputError(
                "Nothing may change: raise `max_feature_change` or `max_label_change` above 0, or "
                "set `reweight`."
            )
        if self.reweight:
            self._require_unset(["max_label_change"], "`reweight` keeps every label")
            if not self.has_goal:
                self._require_unset(["reweight"], "it needs a goal, so no fixed weight or preset")
            if not self.blind:
                names = ["max_feature_change", "mutable_columns", "max_group_change"]
                self._require_unset(names, "`reweight` keeps every feature unless `blind` is set")
        if not self.within:
            self._require_unset(["max_overall_gap"], "without `within`, `max_gap` is that goal")
        if self.blind:
            self._require_unset(["max_group_change"], "a `blind` converter can't see groups")
        if self.preset == "paper":
            rule_names = [
                *MOVE_RULE_SETTINGS,
                *RELATION_SETTINGS,
                "max_row_changes",
                "max_group_change",
                "max_changed_columns",
            ]
            self._require_unset(rule_names, "the paper preset has no rules for moves")
            self._require_unset(["max_overall_gap"], "the paper preset has no goal")
            if self.get_criterion().ignored_bands:
                self._require_unset(["criterion"], "the paper has independence and separation")
            return
        if self.distance != "absolute":
            self._require_unset(["distance"], "it applies only when `preset` is 'paper'")
        for name in ("max_feature_change", "max_label_change"):  # fractions, not distances
            value = getattr(self, name)
            limits = value.values() if isinstance(value, Mapping) else [value]
            if any(limit and limit > 1 for limit in limits):
                raise create_value_error(name, "must be a number from 0 to 1", value)

    def _require_unset(self, names: Sequence[str], reason: str) -> None:
        for name in names:
            if value := getattr(self, name):
                raise create_value_error(name, f"must be omitted: {reason}", value)


def require_number(name: str, value: float, low: float, high: float, kind: type = Real) -> None:
    """Raise `InputError` unless `value`, which is not a setting, is a `kind` in [low, high]."""
    if not isinstance(value, kind) or not low <= value <= high:
        noun = "a number" if kind is Real else "an integer"
        raise create_value_error(name, f"must be {noun} from {low} to {high}", value)
