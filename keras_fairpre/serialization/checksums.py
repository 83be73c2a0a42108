"""Checksums that detect a corrupted or edited file. They are not signatures."""

import json
from typing import Any

from keras_fairpre.io.ownership import compute_checksum

CHECKSUM_KEY = "checksum"


def add_checksum(record: dict[str, Any]) -> dict[str, Any]:
    """A copy of a JSON object, with a checksum that is independent of whitespace and key order."""
    fields = {key: value for key, value in record.items() if key != CHECKSUM_KEY}
    return fields | {CHECKSUM_KEY: compute_checksum(json.dumps(fields, sort_keys=True).encode())}


def has_valid_checksum(record: dict[str, Any]) -> bool:
    """Whether `record` is an unmodified result of `add_checksum`."""
    return bool(record.get(CHECKSUM_KEY) == add_checksum(record)[CHECKSUM_KEY])
