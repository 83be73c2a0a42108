"""The content of adjuster.json."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import JsonValue, ValidationError

from keras_fairpre.adjuster.inputs import Attributes
from keras_fairpre.io.output import ADJUSTER_INDEX, StrPath
from keras_fairpre.schema import compute_token
from keras_fairpre.schema.records import Record
from keras_fairpre.serialization.checksums import CHECKSUM_KEY, has_valid_checksum
from keras_fairpre.serialization.versions import require_version

_QUANTILE_TOLERANCE = 1e-12  # relative; interpolation can round a quantile below its predecessor
_SHARE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class AdjusterRecord(Record):
    """A fitted adjuster. `shares` and `quantiles` have an entry for each intersection."""

    format_version: int
    parameters: dict[str, JsonValue]
    attributes: Attributes
    shares: list[float]
    quantiles: list[list[float]]
    score_column: str | None
    id_column: str | None

    @classmethod
    def read(cls, directory: StrPath) -> Self:
        """Read the record in `directory`. Raise ValueError unless a fit could have written it."""
        stored = json.loads(Path(directory, ADJUSTER_INDEX).read_text("utf-8"))
        require_version(stored["format_version"], repr(str(directory)))
        needs_checksum = stored["format_version"] > 1 or CHECKSUM_KEY in stored
        if needs_checksum and not has_valid_checksum(stored):
            raise ValueError("the checksum is missing or does not match")
        try:
            record = cls.from_dict(stored)
        except ValidationError as error:  # its own message has several lines for each bad value
            raise ValueError("{loc}: {msg}".format_map(error.errors()[0])) from None
        record._validate_arrays()
        return record

    def _validate_arrays(self) -> None:
        attributes, shares, table = self.attributes, np.array(self.shares), np.array(self.quantiles)
        count, attribute_count = len(attributes.intersections), len(set(attributes.names))
        if (
            attributes.intersections.shape != (count, attribute_count)
            or not len(attributes.names) == len(attributes.values) == attribute_count
            or any(len(set(map(compute_token, v))) < len(v) for v in attributes.values)
            or (np.diff(attributes.keys) <= 0).any()
        ):
            raise ValueError("the attribute names, values and intersections are inconsistent")
        is_normalized = (shares > 0).all() and abs(shares.sum() - 1) <= _SHARE_TOLERANCE
        if len(shares) != count or not is_normalized:
            raise ValueError(f"the shares must be {count} positive numbers that sum to 1")
        if len(table) != count or table.shape[1] < 2:
            raise ValueError(f"the quantiles have shape {table.shape}, for {count} intersections")
        if not np.isfinite(table).all():
            raise ValueError("the quantiles are not all finite")
        if (np.diff(table) < -_QUANTILE_TOLERANCE * np.abs(table[:, 1:])).any():
            raise ValueError("the quantiles of an intersection are not in ascending order")
