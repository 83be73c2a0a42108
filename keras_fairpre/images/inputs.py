"""Split what a user passes into the images and a table of everything else."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.images.pixels import Images
from keras_fairpre.metrics.gaps import require_aligned_rows
from keras_fairpre.schema import normalize_column_names, to_pandas
from keras_fairpre.settings import IMAGE_KEY

type ImageInput = Mapping[str, Images | ArrayLike] | pd.DataFrame | Images


def split_inputs(
    x: ImageInput, names: Sequence[str], y: ArrayLike | None = None, target: str = ""
) -> tuple[Images, pd.DataFrame]:
    """Separate the images from the other values.

    Args:
        x: A dict or a DataFrame with the key "image", or images alone.
        names: The other keys to read.
        y: If given, the values of the key `target`.

    Returns:
        The images, as one array or a list, and a table of the columns `names`.
    """
    if isinstance(x := to_pandas(x), pd.DataFrame):
        x = dict(normalize_column_names(x, names).items())
    columns = dict(x) if isinstance(x, Mapping) else {IMAGE_KEY: x}
    if y is not None:
        if target in columns:
            raise InputError(
                f"`x` holds the target {target!r} and `y` is given too; pass only one."
            )
        columns[target] = y
    if missing := [name for name in (IMAGE_KEY, *names) if name not in columns]:
        raise InputError(
            f"There is no {missing[0]!r} in `x`; the converter needs "
            f"{format_values([IMAGE_KEY, *names])}. Received: {format_values(columns)}"
        )
    images = columns[IMAGE_KEY]
    images = images if isinstance(images, list | tuple) else np.asarray(images)
    require_aligned_rows(images, *(columns[name] for name in names))
    table = {name: _to_column(name, columns[name]) for name in names}
    return images, pd.DataFrame(table, range(len(images)))


def _to_column(name: str, values: object) -> Sequence[object]:
    if isinstance(values, pd.Series):
        return values.array
    array = np.asarray(values)
    if array.size != len(array):
        raise InputError(
            f"{name!r} must have one value for each image; give classes as numbers or text, and "
            f"each sensitive column a key of its own. Received: shape={array.shape}"
        )
    return [
        value.decode() if isinstance(value, bytes) else value for value in array.ravel().tolist()
    ]
