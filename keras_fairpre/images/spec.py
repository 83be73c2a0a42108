"""What determines the architecture of an image converter."""

from dataclasses import dataclass

from keras_fairpre.images.pixels import ImageShape
from keras_fairpre.images.settings import ImageSettings
from keras_fairpre.layers.encoding import EncodingConstants
from keras_fairpre.training.components import ModelSpec


@dataclass(frozen=True, kw_only=True)
class ImageConstants(EncodingConstants):
    """Constants that inference uses. A model stores them, so the defaults are free to change."""

    image_shape: ImageShape
    width: int  # of the upstream ResNet18; the teacher and downstream networks get half
    min_pooled_side: int = 48  # below this, ResNet18's stem would leave too few pixels
    max_patch_size: int = 4  # the U-Net's grid is this much coarser than the image
    group_channel_count: int = 4  # carry the group into a user's converter network
    chroma_scale: float = 0.2  # colour moves less readily than brightness, since it shows as stains
    label_knot_count: int = 12
    label_salt_seed: int = 5
    contract: str = "all"  # the setting, with "auto" resolved


@dataclass(frozen=True, eq=False)
class ImageSpec(ModelSpec):
    """An image converter's specification."""

    settings: ImageSettings
    constants: ImageConstants


def choose_constants(
    settings: ImageSettings, shape: ImageShape, image_count: int
) -> ImageConstants:
    """The constants of a new fit. A wider upstream network pays only with many images."""
    if settings.preset == "paper":
        width = settings.width or 64
        return ImageConstants(image_shape=shape, width=width, max_patch_size=1, chroma_scale=1)
    width = settings.width or (16 if image_count < 50_000 else 32)
    return ImageConstants(image_shape=shape, width=width)
