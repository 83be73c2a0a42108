"""Bring arrays, Pillow images and files to one size, as uint8."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike

import numpy as np
from PIL import Image, ImageOps

from keras_fairpre.errors import InputError

ImageShape = tuple[int, int, int]  # height, width, channels
type ImageSource = np.ndarray | Image.Image | str | PathLike[str]
type Images = np.ndarray | Sequence[ImageSource]

_DEFAULT_SIDE = 64  # the shorter side of files: larger ones take hours on a CPU
_MIN_SIDE = 8
_SAMPLED_IMAGES = 25  # to find the typical size
_DECODING_ERRORS = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)


def infer_shape(images: Images, sides: Sequence[int]) -> ImageShape:
    """The shape to convert at. One array keeps its own; a height and width in `sides` override it."""
    if _is_batch_array(images):
        first = _validate_pixels(images[0])
        size, channel_count = first.shape[:2], 1 if first.shape[2] < 3 else 3
    else:
        typical = np.median(
            [_open_image(image).size[::-1] for image in images[:_SAMPLED_IMAGES]], 0
        )
        size = np.round(typical * min(1, _DEFAULT_SIDE / typical.min())).astype(int)
        channel_count = 3
    height, width = map(int, sides or size)
    if min(height, width) < _MIN_SIDE:
        raise InputError(
            f"Images need at least {_MIN_SIDE} pixels a side, and an array of them is [images, "
            f"height, width, channels]. Received: height={height}, width={width}"
        )
    return height, width, channel_count


def stack_images(images: Images, shape: ImageShape) -> np.ndarray:
    """One uint8 array of shape [images, *shape]."""
    if _is_batch_array(images) and len(images) and _validate_pixels(images[0]).shape == shape:
        return np.asarray(images).reshape(-1, *shape)
    stacked = np.empty((len(images), *shape), "uint8")
    with ThreadPoolExecutor() as executor:  # Pillow decodes without the interpreter's lock
        for index, pixels in enumerate(executor.map(lambda i: _resize_image(i, shape), images)):
            stacked[index] = pixels
    return stacked


def compute_pixel_change(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Each image's mean absolute change, as a share of the grey range: [images]."""
    return np.asarray((np.maximum(old, new) - np.minimum(old, new)).mean((1, 2, 3)) / 255)


def _resize_image(source: ImageSource, shape: ImageShape) -> np.ndarray:
    if isinstance(source, np.ndarray) and _validate_pixels(source).shape == shape:
        return source.reshape(shape)
    image = _open_image(source).convert("L" if shape[2] == 1 else "RGB")
    return np.asarray(image.resize(shape[1::-1], Image.Resampling.LANCZOS)).reshape(shape)


def _is_batch_array(images: Images) -> bool:
    return isinstance(images, np.ndarray) and images.ndim > 1


def _validate_pixels(source: ImageSource) -> np.ndarray:
    """One image as an array of shape [height, width, channels]."""
    if (pixels := np.asarray(source)).dtype != np.uint8:
        raise InputError(
            f"Images must be uint8, from 0 to 255; scale and cast them. Received: {pixels.dtype}"
        )
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise InputError(
            "An image must be [height, width] or [height, width, 1 to 4 channels]; pass a batch, "
            f"with channels last. Received: shape={pixels.shape}"
        )
    return pixels


def _open_image(source: ImageSource) -> Image.Image:
    if isinstance(source, str | PathLike):
        try:
            with Image.open(source) as file:
                return _normalize_image(file)
        except _DECODING_ERRORS as error:
            cause = "there is no such file" if isinstance(error, FileNotFoundError) else error
            raise InputError(
                f"Can't read the image {str(source)!r}: {cause}; replace it, or remove its row."
            ) from error
    return _normalize_image(source if isinstance(source, Image.Image) else to_image(source))


def to_image(source: np.ndarray) -> Image.Image:
    """A uint8 array as a Pillow image."""
    pixels = _validate_pixels(source)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _normalize_image(image: Image.Image) -> Image.Image:
    """The image upright, with 8 bits, and over white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip and not scale
        return Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype("uint8"))
    if image.mode == "F":
        raise InputError("Floating-point pixels have no fixed range; save them with 8 or 16 bits")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
