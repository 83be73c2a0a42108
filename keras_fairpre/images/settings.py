"""The settings of an image converter."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from keras_fairpre.errors import InputError
from keras_fairpre.settings import (
    FROZEN_COLUMN_SETTINGS,
    IMAGE_KEY,
    MOVE_RULE_SETTINGS,
    RELATION_SETTINGS,
    Settings,
)
from keras_fairpre.settings.validation import (
    Columns,
    Range,
    SideOrShape,
    Switch,
    create_value_error,
    define_setting,
    document_settings,
)

IMAGES = "images; the table then lists their files"
_TABULAR_SETTINGS = ("unlink", "max_row_changes", "max_group_change", "id", "drop")
_COLUMN_CHOICE_SETTINGS = ("mutable_columns", "max_changed_columns")
_SAMPLING_SETTINGS = ("weight_column", "time_column", "reweight")


@document_settings
@dataclass(kw_only=True, eq=False, repr=False)
class ImageSettings(Settings):
    """The settings of an image converter: those of `Settings` that name no feature, and these."""

    target: str = "label"
    sensitive: Columns = ("sensitive",)
    max_feature_change: Annotated[float, Range(0, 1)] = define_setting(
        0.01, IMAGES, "The mean absolute change of a pixel, as a fraction of the intensity range."
    )
    max_pixel_change: Annotated[float, Range(0.01, 1)] = define_setting(
        0.08,
        IMAGES,
        "The maximum change of any pixel, as such a fraction. The paper preset has none.",
    )
    image_size: SideOrShape[Annotated[int, Range(8, 1024)]] = define_setting(
        None,
        IMAGES,
        "A side length, or a height and a width, that all images are resized to. By default, "
        "arrays keep their size, and the shorter side of files is reduced to 64.",
    )
    width: Annotated[int, Range(2, 256)] | None = define_setting(
        None,
        IMAGES,
        "The filter count in the first stage of the upstream ResNet18; downstream models get "
        "half. By default, it follows the number of images; in the paper preset, it is 64.",
    )
    converter_width: Annotated[int, Range(1, 256)] = define_setting(
        16, IMAGES, "The filter count in the first stage of the U-Net."
    )
    realism: Annotated[float, Range(0, 1e6)] = define_setting(
        0.0, IMAGES, "The weight of a critic that discriminates converted from real images."
    )
    frozen_upstream: Switch = define_setting(
        False, IMAGES, "Train the upstream model first and then freeze it, as FAAP does."
    )

    contract: Literal["auto", "all", "decision"] = define_setting(
        "auto",
        IMAGES,
        "Which images change: 'all' alike, or only those that a model scores at 'decision' time, "
        "while it trains on the originals. 'auto' chooses 'all' where that can reach the goal.",
    )

    @classmethod
    def get_field_names(cls) -> list[str]:
        """Return the settings' names, including the inherited ones."""
        return [field.name for field in fields(cls)]

    @property
    def image_sides(self) -> list[int]:
        """`image_size` as [height, width], or an empty list if it is unset."""
        size = self.image_size
        return [] if size is None else list(size) if isinstance(size, Sequence) else [size, size]

    @property
    def allows_decision_contract(self) -> bool:
        """Whether pixels may change at decision time alone."""
        has_pixels_alone = self.max_feature_change and not self.max_label_change
        return bool(has_pixels_alone and self.has_goal and not self.frozen_upstream)

    @property
    def pixel_limit(self) -> float:
        """The maximum change of any pixel. The paper has none."""
        if not self.max_feature_change:
            return 0
        return 1.0 if self.preset == "paper" else self.max_pixel_change

    def _validate_combination(self) -> None:
        if self.contract == "decision" and not self.allows_decision_contract:
            requirement = "needs a goal and `max_feature_change`, without `max_label_change` or `frozen_upstream`"
            raise create_value_error("contract", requirement, self.contract)
        if self.image_size is not None and len(self.image_sides) != 2:
            requirement = "must be a side length, or a height and a width"
            raise create_value_error("image_size", requirement, self.image_size)
        names = [
            *FROZEN_COLUMN_SETTINGS,
            *MOVE_RULE_SETTINGS,
            *_TABULAR_SETTINGS,
            *_SAMPLING_SETTINGS,
            *_COLUMN_CHOICE_SETTINGS,
            *RELATION_SETTINGS,
        ]
        self._require_unset(names, "it applies only to tables")
        if self.preset == "paper":
            self._require_unset(["max_label_change"], "the paper changes no image's label")
        if self.distance != "absolute":
            self._require_unset(["distance"], "it applies only to tables")
        if IMAGE_KEY in (self.target, *self.sensitive):
            raise InputError(f"The name {IMAGE_KEY!r} is reserved for pixels; rename that column.")
        super()._validate_combination()
