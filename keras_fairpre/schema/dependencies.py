"""Gather what ties a table's features together: its links and its relations."""

from collections.abc import Collection, Sequence

import numpy as np

from keras_fairpre.schema import relation_search
from keras_fairpre.schema.columns import Column, NumberColumn
from keras_fairpre.schema.formula_search import choose_formulas, find_formulas
from keras_fairpre.schema.links import Link, find_dependent_pairs, fit_link, merge_overlapping_sets
from keras_fairpre.schema.relation_parsing import parse_relations
from keras_fairpre.schema.relations import Relation, Relations, Values
from keras_fairpre.settings import Settings

_MAX_SAMPLE_ROWS = 20_000
_MAX_SAMPLE_CELLS = 3_000_000


class DependencySearch:
    """Searches one row of each individual, since a person's rows agree in most columns.

    Args:
        features: The fitted columns.
        values: Each one's canonical values, of shape [rows].
        settings: The declared and the exempt relations.
        individuals: Each row's individual, of shape [rows].

    Attributes:
        blocks: The names of each one-hot block.
    """

    def __init__(
        self,
        features: Sequence[Column],
        values: Values,
        settings: Settings,
        individuals: np.ndarray,
    ) -> None:
        self._columns = {c.name: c for c in sorted(features, key=lambda column: column.name)}
        self._values, self._settings, self._individuals = values, settings, individuals
        self._searched = [c for c in self._columns.values() if c.name not in settings.unlink]
        rows = np.unique(individuals, return_index=True)[1]
        self._distinct = {name: values[name][rows] for name in self._columns}
        size = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // len(features))
        sample = np.random.default_rng(0).permutation(len(rows))[:size]
        self._sample = {name: column[sample] for name, column in self._distinct.items()}
        blocks = relation_search.find_one_hot_blocks(self._searched, self._distinct)
        self.blocks = [block for block in blocks if not self._is_exempt(block)]

    def find(self, mutable: set[str], frozen: Collection[str]) -> tuple[list[Link], Relations]:
        """The links and the relations that involve the `mutable` columns."""
        dummies = {name for block in self.blocks for name in block}
        searched = [column for column in self._searched if column.name not in dummies]
        numbers = [column for column in searched if isinstance(column, NumberColumn)]
        amounts = {
            name: np.where(column.mask_placeholders(values), np.nan, values)
            for name, column in self._columns.items()
            if isinstance(column, NumberColumn)
            for values in [self._sample[name]]
        }
        declared = parse_relations(self._settings.relations, amounts)
        found = self._drop_exempt(find_formulas({c.name: amounts[c.name] for c in numbers}))
        formulas = choose_formulas(declared.formulas, found, amounts, frozen)
        operands = Relations(formulas).get_operands()
        changing = mutable | {result for result, names in operands.items() if names & mutable}

        ordered = [column for column in numbers if len(column.shares) > 3]
        orders = [
            order
            for order in self._drop_exempt(relation_search.find_orders(ordered, amounts, changing))
            # A part stays below its total by itself, and a bound would hold it back.
            if not any(a in operands.get(b, ()) for a, b in (order.names, order.names[::-1]))
            and not any(order.names == other.names for other in declared.orders)
        ]
        presences = relation_search.find_presences(searched, self._sample, changing)
        relations = Relations(formulas, declared.orders + orders, self._drop_exempt(presences))
        links = self._find_links(changing, relations, declared)
        # A link keeps what holds among its own columns, and moves them more freely.
        linked = [{column.name for column in link.columns} for link in links]
        return links, relations.filter(lambda r: not any(n.issuperset(r.names) for n in linked))

    def _find_links(self, names: set[str], relations: Relations, declared: Relations) -> list[Link]:
        pairs = (
            find_dependent_pairs(self._searched, self._distinct, names) if self._searched else []
        )
        pairs = [
            pair
            for pair in pairs
            if not self._is_exempt(pair)
            # A link of too many combinations would freeze what a relation already keeps.
            and not (
                self._is_explained(pair, relations, declared)
                and not self._fit_link(pair).is_mutable
            )
        ]
        merged = merge_overlapping_sets([*self.blocks, *pairs, *self._settings.link])
        names = names.union(*self.blocks)  # even a frozen block counts as one column
        return [self._fit_link(linked) for linked in merged if names.intersection(linked)]

    def _is_explained(self, pair: Sequence[str], relations: Relations, declared: Relations) -> bool:
        """Whether a relation joins the pair, and one of them is a flag or it is declared."""
        is_flag = any(len(self._columns[name].shares) <= 3 for name in pair)
        return any(set(pair) == set(r.names) for r in (relations if is_flag else declared))

    def _fit_link(self, names: Sequence[str]) -> Link:
        blocks = [block for block in self.blocks if block[0] in names]
        return fit_link([self._columns[n] for n in names], self._values, self._individuals, blocks)

    def _is_exempt(self, names: Sequence[str]) -> bool:
        return any(set(names) <= set(exempt) for exempt in self._settings.unrelated)

    def _drop_exempt[R: Relation](self, relations: Sequence[R]) -> list[R]:
        return [relation for relation in relations if not self._is_exempt(relation.names)]
