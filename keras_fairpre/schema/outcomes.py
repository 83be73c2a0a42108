"""Recognise the favourable class from the target's labels."""

import re
from collections.abc import Sequence

import pandas as pd

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.schema import cells
from keras_fairpre.schema.columns import CategoryColumn, Column

# Terms whose meaning depends on the target, such as "positive", "high" and "yes", are in neither.
_FAVOURABLE = re.compile(
    r"accept(ed|ance)?|admit(ted)?|approv(e|ed|al)|grant(ed)?|hired?|pass(ed)?|promoted?"
    r"|select(ed)?|shortlist(ed)?|offer(ed)?|award(ed)?|funded|eligible|qualified|graduated?"
    r"|success(ful)?|succeeded|favou?rable|good( credit| risk| loan)?|low risk|creditworthy"
    r"|(fully |re)?paid( off)?|employed|retained|survived|alive|healthy|legit(imate)?|acquitted"
)
_UNFAVOURABLE = re.compile(
    r"reject(ed|ion)?|den(y|ied|ial)|declined?|refus(e|ed|al)|fail(ed|ure)?|fired|dismissed"
    r"|terminated|bad( credit| risk| loan)?|(high|at) risk|risky|default(ed|er)?|charged off"
    r"|delinquent|bankrupt|late|fraud(ulent)?|churn(ed)?|drop(ped)? ?out|died|dead|deceased"
    r"|sick|disease|readmitted|(re)?arrested|convicted|guilty|reoffend(ed)?|recid(ivism|ivist)?"
)
_NEGATION = re.compile(r"(did not|not|non|no|never|un|in|dis) ?")


def find_positive_class(target: Column, positive: str | None) -> int:
    """The index of the class `positive`; by default of the favourable class, or else the last.

    A continuous target has the classes "low" and "high".
    """
    labels = target.labels if isinstance(target, CategoryColumn) else ["low", "high"]
    if positive is None:
        index = find_favourable_class(labels)
        return len(labels) - 1 if index is None else index
    column = target if isinstance(target, CategoryColumn) else CategoryColumn("", [], labels, {})
    if (level := int(column.encode(pd.Series([positive]))[0])) == 0:
        raise InputError(
            f"`positive` must be one of {format_values(labels)}. Received: positive={positive!r}"
        )
    return level - 1


def find_favourable_class(labels: Sequence[str]) -> int | None:
    """The index of the favourable class, or None if `labels` do not identify exactly one.

    Of "X" and "not X" it is "X", unless X is a known unfavourable term such as "default".
    """
    terms = [_normalize_label(label) for label in labels]
    polarities = [_get_polarity(term) for term in terms]
    if polarities.count(1) == 1:
        return polarities.index(1)
    if len(terms) != 2:
        return None
    if polarities.count(-1) == 1:
        return 1 - polarities.index(-1)
    return next((i for i in (0, 1) if _strip_negation(terms[1 - i]) == terms[i]), None)


def _normalize_label(label: str) -> str:
    """Lower case, with one space for each run of separators: "Not_Hired" gives "not hired"."""
    return re.sub(r"[\s_-]+", " ", cells.compute_token(label))


def _strip_negation(term: str) -> str | None:
    """`term` without its negating prefix, or None if it has none."""
    prefix = _NEGATION.match(term)
    return term[prefix.end() :] if prefix else None


def _get_polarity(term: str) -> int:
    """1 for a favourable term, -1 for an unfavourable one, and 0 for an unknown one."""
    for candidate, sign in ((term, 1), (_strip_negation(term) or "", -1)):
        if _FAVOURABLE.fullmatch(candidate):
            return sign
        if _UNFAVOURABLE.fullmatch(candidate):
            return -sign
    return 0
