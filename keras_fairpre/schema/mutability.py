"""Choose the columns that the converter may change, and those that change together."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.schema.columns import Column
from keras_fairpre.schema.dependencies import DependencySearch
from keras_fairpre.schema.links import Link
from keras_fairpre.schema.protected_names import is_protected_name
from keras_fairpre.schema.relations import Relation, Relations, Values
from keras_fairpre.schema.shift_selection import (
    ShiftSelector,
    compute_level_means,
    is_continuous,
    is_shift_allowed,
)
from keras_fairpre.settings import Settings

MAX_MUTABLE_COLUMNS = 32


def rank_columns(
    columns: Mapping[str, Column], values: Mapping[str, np.ndarray], signal: np.ndarray
) -> list[str]:
    """The names of `columns`, in descending order of their association with `signal`."""

    def compute_association(name: str) -> float:
        means, statistics = compute_level_means(columns[name].get_levels(values[name]), signal)
        return float((statistics - len(means)).sum())

    return sorted(columns, key=compute_association, reverse=True)


def find_protected_names(columns: Iterable[Column], settings: Settings) -> list[str]:
    """The features that are frozen and watched because of their names.

    A continuous fraction, such as a town's share of women, is no person's attribute.
    """
    names = (c.name for c in columns if not (is_continuous(c) and c.tolerance < 0.5))
    named = {*settings.mutable_columns, *settings.watch}
    return sorted(name for name in names if is_protected_name(name) and name not in named)


class Mutability(NamedTuple):
    """What may change, and what binds it. Names are sorted."""

    replaced_names: list[str]
    shifted_names: list[str]
    links: list[Link]
    relations: Relations


def choose_mutable_columns(
    ranked: list[Column],
    values: Values,
    settings: Settings,
    individuals: np.ndarray,
    selector: ShiftSelector,
) -> Mutability:
    """Choose each column's kind of move.

    Args:
        ranked: The features, in `rank_columns` order. Of a wide table, only the first are replaced.
        values: Each feature's canonical values, of shape [rows].
        settings: The limits on changes, and the declared links and relations.
        individuals: Each row's individual, of shape [rows].
        selector: Chooses the columns that shift.
    """
    frozen = {column.name for column in ranked if settings.get_change_limit(column.name) == 0}
    frozen.update(find_protected_names(ranked, settings))
    candidates = [c.name for c in ranked if c.name not in frozen and c.destination_mask.sum() > 1]
    allowed = {name for name in candidates if is_shift_allowed(name, settings)}
    shiftable = [c.name for c in ranked if c.name in allowed and selector.can_shift(c)]
    shifted = selector.select_names(shiftable)
    mutable, relations = set(candidates), Relations()
    links: list[Link] = []
    if candidates and settings.preset != "paper":
        search = DependencySearch(ranked, values, settings, individuals)
        # A one-hot block counts as the one column that it encodes.
        units = {name: block[0] for block in search.blocks for name in block}
        first = list(dict.fromkeys(units.get(n, n) for n in candidates))[:MAX_MUTABLE_COLUMNS]
        mutable = {name for name in candidates if units.get(name, name) in first}
        links, relations = search.find(mutable | set(shifted), frozen)
        # A shift keeps only orders.
        ties: list[Link | Relation] = [*links, *relations.formulas, *relations.presences]
        ties += [o for o in relations.orders if set(o.names) & set(settings.monotone_columns)]
        if tied := {name for tie in ties for name in tie.names} & set(shifted):
            selected = selector.select_names([name for name in shiftable if name not in tied])
            shifted = [name for name in selected if name in shifted]  # only these were searched
        links = [link for link in links if link.blocks or mutable.intersection(link.names)]
        for link in links:
            mutable.update(name for name in link.names if name in candidates)
        mutable = _resolve_conflicts(mutable, frozen, links, relations, settings)
    if not mutable and not settings.converts_labels:
        raise InputError(
            "No column may change: each is frozen, protected, constant, or tied to one that can't "
            "change; unfreeze one, name one in `mutable_columns` or `unlink`, or raise "
            "`max_label_change` above 0."
        )
    relations = relations.select({*mutable, *shifted, *settings.monotone_columns})
    return Mutability(sorted(mutable), shifted if mutable else [], links, relations)


def _resolve_conflicts(
    mutable: set[str], frozen: set[str], links: list[Link], relations: Relations, settings: Settings
) -> set[str]:
    """Remove the columns whose moves would break a relation, and add the results of the rest."""
    fixed = frozen.union(*(link.names for link in links if not link.is_mutable))
    # A move that heeded a relation with a monotone column would depend on that column.
    for names in [tie.names for tie in (*links, *relations)]:
        if set(names) & set(settings.monotone_columns):
            fixed.update(names)
    enumerated = set(settings.never_between or ()).union(*(link.names for link in links))
    operands = relations.get_operands()
    for result, sources in reversed(operands.items()):
        if result in fixed or result in enumerated:
            fixed |= {result, *sources}
    moved = mutable - fixed - set(operands)
    return moved | {result for result, sources in operands.items() if sources & moved}
