"""An integer hash that gives the same words in NumPy, TensorFlow, XLA and ONNX Runtime.

Words of 32 bits are held in int64 and shifted by division, since ONNX export has no int64 shift.
"""

import zlib
from typing import Any

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.schema import cells

WORD_MASK = 0xFFFFFFFF
_MULTIPLIER = 0x45D9F3B  # 27 bits, so a product never overflows


def mix_bits(words: Any) -> Any:
    """A bijective hash of each of the 32-bit `words`: an int64 array or tensor of any shape."""
    for _ in range(2):
        words = (words ^ (words // 65536)) * _MULTIPLIER & WORD_MASK
    return words ^ (words // 65536)


def generate_salts(count: int, *stream: int) -> np.ndarray:
    """`count` fixed 32-bit words for `stream`. NumPy keeps a `SeedSequence` stable across releases."""
    return np.random.SeedSequence(stream).generate_state(count).astype("int64")


def normalize_ids(ids: cells.ColumnLike) -> tuple[np.ndarray, pd.Series]:
    """The `codes` and `texts` of `ids`, without padding or a trailing ".0". A blank id raises."""
    ids = cells.parse_column(ids)
    texts = ids.texts.str.strip().str.replace(cells.INTEGER_WITH_DECIMALS, r"\1", regex=True)
    if (texts == "").to_numpy()[ids.codes].any():
        name = ids.cells.name
        raise InputError(f"The `id` column {name!r} has blank cells; give every row an id.")
    return ids.codes, texts


def hash_ids(ids: cells.ColumnLike) -> np.ndarray:
    """The CRC-32 of each id's UTF-8 text, which any language can compute, of shape [rows]."""
    codes, texts = normalize_ids(ids)
    return np.array([zlib.crc32(text.encode()) for text in texts.tolist()], "int64")[codes]
