"""Dataclasses that are stored as JSON."""

from collections.abc import Callable
from functools import cache
from typing import Self

from pydantic import JsonValue, TypeAdapter


class Record:
    """A mixin that converts a dataclass to and from JSON values, by its annotations."""

    def to_dict(self) -> dict[str, JsonValue]:
        """The fields as JSON values, under their stored keys."""
        return get_adapter(self.__class__).dump_python(self, mode="json", by_alias=True)

    @classmethod
    def from_dict(cls, stored: object) -> Self:
        """The inverse of `to_dict`. It validates `stored`."""
        return get_adapter(cls).validate_python(stored)


# An adapter is built on first use, so that importing a record stays fast.
get_adapter: Callable[[object], TypeAdapter] = cache(TypeAdapter)
