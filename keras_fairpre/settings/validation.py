"""The types of the settings' fields, and their validation by pydantic.

pydantic is imported on the first validation, because `fairpre --help` reads the fields and must
start quickly. `Range` and `Validator` replace its `Field` and `WrapValidator`.
"""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, fields
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from keras_fairpre.errors import InputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from pydantic import GetCoreSchemaHandler, TypeAdapter
    from pydantic_core import CoreSchema

type Validate = Callable[[object], object]
_REQUIREMENTS = {
    "dict_type": "must map names to values",
    "literal_error": "must be one of {expected}",
    "value_error": "{error}",
}


class Range(NamedTuple):
    """Inclusive bounds on a number. An int stays an int, since fingerprints hash the JSON."""

    low: float
    high: float = math.inf

    def __get_pydantic_core_schema__(self, kind: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        from pydantic_core import core_schema  # noqa: PLC0415

        noun = "an integer" if kind is int else "a number"
        message = f"must be {noun} from {self.low} to {self.high}"
        bounded = {**handler(kind), "ge": self.low, "le": self.high, "strict": True}
        schema = core_schema.custom_error_schema(bounded, "range", custom_error_message=message)
        return core_schema.no_info_wrap_validator_function(_validate_number, schema)


class Validator(NamedTuple):
    """A function of a value and of the validator for the annotated type."""

    function: Callable[[Any, Validate], object]

    def __get_pydantic_core_schema__(self, kind: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        from pydantic_core import core_schema  # noqa: PLC0415

        return core_schema.no_info_wrap_validator_function(self.function, handler(kind))


def _validate_number(value: object, validate: Validate) -> object:
    validate(int(value) if isinstance(value, bool) else value)
    return value


def _validate_switch(value: object, _: Validate) -> object:
    if value not in (None, False, True):
        raise ValueError("must be True or False")
    return value


def _validate_unless_empty(value: object, validate: Validate) -> object:
    return value and validate(value)


def _normalize_columns(value: object, _: Validate) -> tuple[str, ...]:
    names = value if isinstance(value, list) else [value]
    return tuple(dict.fromkeys(str(name) for name in names if name is not None))


def _normalize_lists(value: Any, _: Validate) -> list[list[object]]:
    is_nested = isinstance(value, list) and all(isinstance(item, list) for item in value)
    lists = value if is_nested else [value]
    if not all(isinstance(items, list) and len(set(map(str, items))) > 1 for items in lists):
        raise ValueError("must hold lists of two or more different items")
    return lists


def _normalize_column_lists(value: object, validate: Validate) -> list[list[str]]:
    return [[str(name) for name in names] for names in _normalize_lists(value, validate)]


# A single column may be given without a list, and a single list without the outer list.
type Columns = Annotated[Sequence[str], Validator(_normalize_columns)]
type Texts = Annotated[Sequence[str], Validator(_normalize_columns)]
type ColumnLists = Annotated[Sequence[Sequence[str]], Validator(_normalize_column_lists)]
type ValueListsByColumn = Annotated[
    Mapping[str, Annotated[Sequence[Any], Validator(_normalize_lists)]] | None,
    Validator(lambda value, validate: validate(value or None)),
]
type NumberByName[T] = Annotated[Mapping[str, T] | None, Validator(_validate_unless_empty)]
type NumberOrByColumn[T] = T | Mapping[str, T | None] | None
type SideOrShape[T] = T | Sequence[T] | None
type Label = Annotated[
    str | None, Validator(lambda value, _: None if value is None else str(value))
]
type Switch = Annotated[bool, Validator(_validate_switch)]


def define_setting[T](default: T, section: str, description: str) -> T:
    """Return a dataclass field, whose flag `fairpre --help` lists under `section`."""
    return field(default=default, doc=description, metadata={"section": section})


def document_settings[T: DataclassInstance](cls: type[T]) -> type[T]:
    """Append an `Args` section to a dataclass's docstring, from the fields that it defines."""
    entries = [f"{f.name}: {f.doc}" for f in fields(cls) if f.doc and f.name in cls.__annotations__]
    wrapper = textwrap.TextWrapper(96, initial_indent=" " * 4, subsequent_indent=" " * 8)
    cls.__doc__ = "\n".join([f"{cls.__doc__}\n\nArgs:", *map(wrapper.fill, entries)])
    return cls


def validate_fields(cls: type, values: Mapping[str, object]) -> Any:
    """Build the dataclass `cls` from `values`, or raise `InputError` for an invalid field."""
    from pydantic import ValidationError  # noqa: PLC0415

    try:
        return _build_adapter(cls).validate_python(values)
    except ValidationError as validation_error:
        # A union reports an error for each member. The most deeply nested is the most specific.
        error = max(validation_error.errors(), key=lambda error: len(error["loc"]))
        template = _REQUIREMENTS.get(error["type"], error["msg"].replace("Input should", "must"))
        name, requirement = str(error["loc"][0]), template.format_map(error.get("ctx", {}))
        raise create_value_error(name, requirement, values[name]) from None


@cache
def _build_adapter(cls: type) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter  # noqa: PLC0415

    return TypeAdapter(cls)


def create_value_error(name: str, requirement: str, value: object) -> InputError:
    """Return the error for a parameter `name` whose `value` fails `requirement`."""
    return InputError(f"`{name}` {requirement}. Received: {name}={value!r}")


def to_builtin(value: object) -> object:
    """Convert mappings, sets, tuples, NumPy values and pandas indexes to dicts, lists and scalars."""
    if isinstance(value, Mapping):
        return {str(key): to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [to_builtin(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
