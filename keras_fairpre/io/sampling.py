"""Draw a seeded sample from a stream of tables, in bounded memory."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

MAX_ROWS = 500_000
MAX_CELLS = 20_000_000
_BUFFER_FACTOR = 1.5  # surplus rows accumulate, so that the buffer is not sorted for each chunk


def sample_stream(
    chunks: Iterable[pd.DataFrame], seed: int, row_limit: int = MAX_ROWS
) -> tuple[pd.DataFrame, int]:
    """Return the rows in order, sampled down to `row_limit` and `MAX_CELLS`, and the row count.

    Each row draws a random key and the lowest keys are kept, so chunk sizes have no effect.
    """
    rng, row_count = np.random.default_rng(seed), 0
    buffer: list[pd.DataFrame] = []
    keys, max_key, max_rows = np.zeros(0), 1.0, row_limit

    def select_lowest_keys() -> tuple[pd.DataFrame, np.ndarray]:
        rows = np.sort(np.argsort(keys)[:max_rows])
        return pd.concat(buffer).iloc[rows].reset_index(drop=True), keys[rows]

    for chunk in chunks:
        max_rows = min(row_limit, MAX_CELLS // max(chunk.shape[1], 1))
        chunk_keys = rng.random(len(chunk))
        row_count += len(chunk)
        buffer.append(chunk[chunk_keys < max_key])
        keys = np.r_[keys, chunk_keys[chunk_keys < max_key]]
        if len(keys) > _BUFFER_FACTOR * max_rows:
            table, keys = select_lowest_keys()
            buffer, max_key = [table], keys.max()
    return (select_lowest_keys()[0] if buffer else pd.DataFrame()), row_count
