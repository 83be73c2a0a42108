"""Parse the relations that the owner declares, such as "total = pay + bonus"."""

import re
from collections.abc import Sequence

import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.schema.formula_search import fit_rounding, measure_holding_share
from keras_fairpre.schema.relations import Formula, Order, Relations, Values

_MIN_HOLDING_SHARE = 0.5  # below it, the text is more likely wrong than the table
_NUMBER = r"\d+(?:\.\d+)?"


def parse_relations(texts: Sequence[str], values: Values) -> Relations:
    """Parse the setting `relations`, given each number or date feature's canonical values."""
    names = sorted(values, key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, names), _NUMBER, "[<>]=?", r"\S"]))
    relations = Relations()
    for text in texts:
        match tokens := pattern.findall(text):
            case [left, "<" | "<=" | ">" | ">=" as sign, right] if {left, right} <= set(names):
                lower, upper = (left, right) if sign[0] == "<" else (right, left)
                relations.orders.append(Order(lower, upper, len(sign) == 1))
                share = 1 - float(np.mean(values[lower] > values[upper]))
            case [result, "=", *_] if formula := _parse_formula(result, tokens[2:], names):
                relations.formulas.append(formula := fit_rounding(formula, values))
                share = measure_holding_share(formula, values)
            case _:
                raise InputError(
                    "`relations` takes orders such as 'a <= b', sums such as 'c = a - b', and "
                    f"products such as 'c = 100 * a / b', of number or date features. Received: {text!r}"
                )
        if share < _MIN_HOLDING_SHARE:
            raise InputError(f"{text!r} in `relations` holds in only {share:.0%} of the rows.")
    return relations


def _parse_formula(result: str, tokens: list[str], names: list[str]) -> Formula | None:
    operands, signs = tokens[::2], tokens[1::2]
    is_sum, constant = set(signs) <= {"+", "-"}, None
    if len(tokens) % 2 == 0 or not (is_sum or set(signs) <= {"*", "/"}):
        return None
    sides: tuple[list[str], list[str]] = [], []
    for operand, sign in zip(operands, ["+", *signs], strict=True):
        if operand in names:
            sides[sign in "-/"].append(operand)
        elif constant is None and re.fullmatch(_NUMBER, operand) and float(operand):
            constant = {"-": -float(operand), "/": 1 / float(operand)}.get(sign, float(operand))
        else:
            return None
    formula = Formula(result, is_sum, *sides, constant or float(not is_sum))
    return formula if result in names and formula.operands and result not in operands else None
