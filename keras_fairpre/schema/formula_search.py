"""Find the columns that are sums, differences, products or ratios of others.

Orthogonal matching pursuit proposes formulas from small samples, some of which hold no typo: sums
from the values, and products from their logarithms. All rows then verify each proposal.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from keras_fairpre.schema import digits
from keras_fairpre.schema.relations import Formula, Values

_TRIAL_COUNT, _TRIAL_ROWS = 6, 128
_MAX_SUM_TERMS, _MAX_PRODUCT_TERMS = 20, 5  # with the wrong columns that the pursuit picks first
_MAX_POWER = 2  # as in a body mass index
_MAX_TRIAL_ERROR = 0.1  # of the result's standard deviation; rounding gives some
_MIN_HOLDING_SHARE = 0.98  # allows for typos
_MIN_EVIDENCE_ROWS = 20
_MAX_DECIMALS = 10


def find_formulas(values: Values) -> list[Formula]:
    """Every formula of two or more operands that holds, some of them rearrangements of others."""
    names = list(values)
    if len(names) < 3:
        return []
    matrix, rng = np.array(list(values.values())), np.random.default_rng(0)
    proposals = set()
    for _ in range(_TRIAL_COUNT):
        sample = matrix[:, rng.permutation(matrix.shape[1])[:_TRIAL_ROWS]]
        with np.errstate(divide="ignore"):
            for is_sum, data in ((True, sample), (False, np.log(np.abs(sample)))):
                proposals |= {(is_sum, *found) for found in _propose_terms(data, is_sum)}
    formulas = {}
    for is_sum, result, terms, inverse_terms in sorted(proposals):
        sides = ([names[index] for index in side] for side in (terms, inverse_terms))
        formula = Formula(names[result], is_sum, next(sides), next(sides), float(not is_sum))
        formula = fit_rounding(_fit_constant(formula, values), values)
        if measure_holding_share(formula, values) >= _MIN_HOLDING_SHARE:
            formula = _add_rare_terms(formula, values) if is_sum else formula
            if _is_informative(formula, values):
                formulas[str(formula)] = formula
    return list(formulas.values())


def _propose_terms(data: np.ndarray, is_sum: bool) -> Iterator[tuple[int, tuple, tuple]]:
    """Regress each row of `data` on a growing set of the others, until whole coefficients fit."""
    is_known = np.isfinite(data)
    data = np.where(is_known, data, 0).clip(-1e100, 1e100)
    centred = data - data.mean(1, keepdims=True)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-100)
    weights = is_known / is_known.sum(1, keepdims=True).clip(1)

    def centre(rows: np.ndarray) -> np.ndarray:
        """Over the cells where each result is known, as its operands then are."""
        return (rows - (rows * weights).sum(1, keepdims=True)) * is_known

    residuals = targets = centre(data)
    support, operands = [np.arange(len(data))], np.zeros((len(data), 0, data.shape[1]))
    limits = _MAX_TRIAL_ERROR * np.linalg.norm(targets, axis=1)
    for _ in range(min(len(data) - 1, _MAX_SUM_TERMS if is_sum else _MAX_PRODUCT_TERMS)):
        scores = np.abs(residuals @ directions.T)
        scores[support[0], support] = -1
        support.append(scores.argmax(1))
        operands = np.concatenate([operands, centre(data[support[-1]])[:, None]], 1)
        gram = operands @ operands.mT
        gram += np.eye(gram.shape[1]) * (1e-12 * gram + 1e-100)
        coefficients = np.linalg.solve(gram, operands @ targets[..., None]).mT
        residuals = targets - (coefficients @ operands)[:, 0]
        powers = np.round(coefficients)
        errors = np.linalg.norm(targets - (powers @ operands)[:, 0], axis=1)
        is_close = errors < np.minimum(
            limits, 2 * np.linalg.norm(residuals, axis=1) + 1e-5 * limits
        )
        is_close &= np.abs(powers).max((1, 2)) <= (1 if is_sum else _MAX_POWER)
        for result in np.flatnonzero(is_close & (np.count_nonzero(powers, (1, 2)) > 1)):
            indices, counts = np.array(support[1:])[:, result], powers[result, 0].astype(int)
            sides = (np.repeat(indices, side.clip(0)) for side in (counts, -counts))
            yield int(result), tuple(sorted(next(sides))), tuple(sorted(next(sides)))


def _fit_constant(formula: Formula, values: Values) -> Formula:
    """`formula` with the roundest constant that fits."""
    result, right = values[formula.result], formula.compute(values)
    with np.errstate(all="ignore"):
        constants = result - right if formula.is_sum else result / right
    if not len(constants := constants[np.isfinite(constants) & (result != 0)]):
        return formula
    median, rounded = np.median(constants), fit_rounding(formula, values)
    candidates = [formula.constant, *(float(f"{median:.{count}g}") for count in range(1, 5))]
    shares = [measure_holding_share(replace(rounded, constant=c), values) for c in candidates]
    return replace(formula, constant=candidates[int(np.argmax(shares))])


def fit_rounding(formula: Formula, values: Values) -> Formula:
    """`formula`, with the rounding of its result and the tolerance that follows from it."""
    is_known = np.isfinite(values[formula.result])
    result, right = values[formula.result][is_known], formula.compute(values)[is_known]
    magnitude = float(np.abs(result).mean()) if len(result) else 0.0
    if not (is_exact := not digits.is_single_precision(result)):
        result = digits.shorten_to_single_precision(result)
    noise = magnitude * (1e-11 if is_exact else 1e-6)
    for decimals in range(_MAX_DECIMALS + 1):
        scale = 10.0**decimals
        if noise * scale < 0.1 and (np.round(result, decimals) == result).sum() >= 0.99 * len(
            result
        ):
            offset = max(
                (0.5, 1e-6), key=lambda o: (np.floor(right * scale + o) / scale == result).sum()
            )
            # Amounts that were rounded after they were summed each add half a unit.
            units = (len(formula.names) + 0.1) / 2 if formula.is_sum and decimals else 0.9999
            return replace(
                formula, decimals=decimals, rounding_offset=offset, tolerance=units / scale
            )
    return replace(formula, tolerance=1000 * noise)


def _mask_holding(formula: Formula, values: Values) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.abs(values[formula.result] - formula.compute(values)) < formula.tolerance


def measure_holding_share(formula: Formula, values: Values) -> float:
    """The share of the rows with a result in which `formula` holds."""
    known = np.isfinite(values[formula.result])
    if not formula.is_sum:
        known &= np.isfinite(formula.compute(values))
    return float(_mask_holding(formula, values).sum() / max(known.sum(), 1))


def _is_informative(formula: Formula, values: Values) -> bool:
    """Whether it needs each operand, unlike one that holds since most cells are 0."""
    holds = _mask_holding(formula, values)
    own = {name: values[name] for name in formula.names}
    for name in formula.operands:
        broken = holds & ~_mask_holding(formula, own | {name: np.roll(own[name], len(holds) // 3)})
        if broken.sum() < max(
            _MIN_EVIDENCE_ROWS, 2 * (np.isfinite(own[formula.result]) & ~holds).sum()
        ):
            return False
    return True


def _add_rare_terms(formula: Formula, values: Values) -> Formula:
    """Add the terms that are 0 in nearly all rows, which a small sample misses."""
    for name in (name for name in values if name not in formula.names):
        if 0 < np.count_nonzero(np.nan_to_num(values[name])) <= 0.05 * len(values[name]):
            candidates = [
                formula,
                replace(formula, terms=sorted([*formula.terms, name])),
                replace(formula, inverse_terms=sorted([*formula.inverse_terms, name])),
            ]
            formula = max(candidates, key=lambda f: measure_holding_share(f, values))
    return formula


def choose_formulas(
    declared: Sequence[Formula], found: Sequence[Formula], values: Values, frozen: Collection[str]
) -> list[Formula]:
    """At most one formula for each result, without a cycle, in the order of their computation."""

    def rank_formula(formula: Formula) -> tuple[float, ...]:
        decimals = np.inf if formula.decimals is None else formula.decimals
        if formula.is_sum:
            preference = formula.result in frozen, -decimals, len(formula.inverse_terms)
        else:  # computed from a finer column, a coarser one would no longer give it back
            preference = False, -decimals - np.log10(np.nanmean(np.abs(values[formula.result]))), 0
        return len(formula.names), *preference

    chosen: dict[str, Formula] = {}
    order: list[str] = []
    for formula in (*declared, *sorted(found, key=rank_formula)):
        if formula.result not in chosen and not _is_implied(formula, list(chosen.values())):
            extended = chosen | {formula.result: formula}
            try:
                graph = {result: f.operands for result, f in extended.items()}
                order, chosen = list(TopologicalSorter(graph).static_order()), extended
            except CycleError:
                continue
    return [chosen[name] for name in order if name in chosen]


def _is_implied(formula: Formula, others: Sequence[Formula]) -> bool:
    """Whether `formula` is a combination of `others`, which are linearly independent."""
    formulas = [f for f in (*others, formula) if f.is_sum == formula.is_sum]
    names = sorted({name for f in formulas for name in f.names})
    rows = [
        [f.terms.count(n) - f.inverse_terms.count(n) - (n == f.result) for n in names]
        for f in formulas
    ]
    return bool(np.linalg.matrix_rank(rows) < len(rows))
