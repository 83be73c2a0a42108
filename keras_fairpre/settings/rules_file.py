"""Read settings from a TOML file, and merge others into them."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from keras_fairpre.errors import InputError


def read_rules(path: str | PathLike[str]) -> dict[str, Any]:
    """Read settings from a rules file.

    Args:
        path: A TOML file in UTF-8. Each key is a setting's name, with "-" or "_".

    Returns:
        Keyword arguments for a converter, which validates them.
    """
    try:
        rules = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"Can't read {str(path)!r} as TOML in UTF-8: {error}.") from error
    return {name.replace("-", "_"): value for name, value in rules.items()}


def merge_rules(rules: Mapping[str, object], additions: Mapping[str, object]) -> dict[str, object]:
    """Merge mappings and concatenate lists, so that `additions` never drops one of `rules`."""
    merged = dict(rules)
    for name, new in additions.items():
        old = merged.get(name)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            merged[name] = merge_rules(old, new)
        elif isinstance(old, list | str) and isinstance(new, list) and name != "image_size":
            is_single_list = old and isinstance(new[0], list) and not isinstance(old[0], list)
            merged[name] = [old, *new] if isinstance(old, str) or is_single_list else [*old, *new]
        else:
            merged[name] = new
    return merged
