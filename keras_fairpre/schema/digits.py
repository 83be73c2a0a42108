"""Give replacement numbers the digits of real ones, so that no digit marks a cell as changed.

A replacement is drawn from a lattice: (start + stride * k) / scale, for a random k below count.
The lattice keeps a final digit only where the column favours some, as amounts favour zeros.
"""

from collections.abc import Sequence

import numpy as np

from keras_fairpre.schema.columns import MIN_INDIVIDUALS

_SIGNIFICANT_DIGITS = 15  # any decimal this long survives a float64
_MAX_SAMPLE_SIZE = 20_000
_UNIFORMITY_P_VALUE = 1e-3
_IRRATIONAL_SHARE = 0.9999**0.5  # of a range; a round width would leave round binary digits
_EXTRA_SCALE = 1e5  # five more digits than a float64 holds give a replacement at full precision


def is_single_precision(values: np.ndarray) -> bool:
    """Whether the values are float32 numbers with visible rounding: 0.1 is then 0.10000000149."""
    sample = values[:: len(values) // _MAX_SAMPLE_SIZE + 1]
    with np.errstate(over="ignore"):
        is_exact = (sample.astype("float32") == sample).all()
    return bool(is_exact and (shorten_to_single_precision(sample) != sample).any())


def shorten_to_single_precision(values: np.ndarray) -> np.ndarray:
    """The shortest decimals that give the same float32 numbers."""
    return values.astype("float32").astype(str).astype(float)


def fit_decimal_lattices(
    population: np.ndarray, values: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    """`fit_lattices` for numbers written in decimal, to any precision."""
    exponent = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(ranges).max()))
    scale = 10.0 ** np.clip(exponent, -280, 280)
    start, end = np.round(ranges.T * scale * _EXTRA_SCALE)
    ones = np.ones(len(start))
    lattices = np.c_[start, ones, _IRRATIONAL_SHARE * (end - start), ones * scale * _EXTRA_SCALE]

    def is_short(numbers: np.ndarray) -> np.ndarray:
        return np.round(numbers * scale) / scale == numbers

    sample = population[:: len(population) // _MAX_SAMPLE_SIZE + 1]
    sample = sample[np.abs(sample) <= np.abs(ranges).max()]
    if is_short(sample).mean() > 0.5:  # a tenth of full-precision numbers pass `is_short`
        rows, moduli = is_short(values), [10**power for power in range(1, _SIGNIFICANT_DIGITS)]
        sample = sample[is_short(sample)]
        lattices[rows] = fit_lattices(sample, values[rows], ranges[rows], scale, moduli)
    return lattices


def fit_date_lattices(population: np.ndarray, values: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """`fit_lattices` for days since 1970, which may favour whole minutes, hours or a weekday."""
    scale, moduli = (86400, [60, 3600]) if (population % 1).any() else (1, [7])
    return fit_lattices(population, values, ranges, scale, moduli)


def fit_lattices(
    population: np.ndarray,
    values: np.ndarray,
    ranges: np.ndarray,
    scale: float,
    moduli: Sequence[int],
) -> np.ndarray:
    """For each value, a lattice across its range whose points end as the value does.

    Args:
        population: Real values, one for each individual that holds it.
        values: The real values to imitate, of shape [n].
        ranges: Each one's public range [lower, upper), of shape [n, 2].
        scale: Makes the values whole numbers.
        moduli: The periods whose residues are endings, in ascending order.

    Returns:
        Start, stride, count and scale, of shape [n, 4].
    """
    sample, integers, lower, upper = (
        np.round(numbers * scale).astype("int64") for numbers in (population, values, *ranges.T)
    )
    sample = sample[:: len(sample) // _MAX_SAMPLE_SIZE + 1]
    modulus = max(1, int(np.gcd.reduce(np.r_[sample, integers] - sample[0])))
    stride, is_refinable = np.full(len(integers), modulus), np.ones(len(integers), bool)
    for period in moduli:
        next_modulus = int(np.lcm(modulus, period))
        if next_modulus > modulus:
            start = lower + (integers - lower) % next_modulus
            # A lattice of one point, other than the public `lower`, would store a real value.
            is_refinable &= (start + next_modulus < upper) | (start == lower)
            is_refinable &= _is_favoured_ending(sample, integers, modulus, next_modulus)
            stride[is_refinable] = modulus = next_modulus
        if not is_refinable.any():
            break
    start = lower + (integers - lower) % stride
    count = np.maximum(-((start - upper) // stride), 1)
    divisor = np.gcd(np.gcd(start, stride), int(scale) if 1 <= scale < 2**63 else 1)
    return np.column_stack([start / divisor, stride / divisor, count, scale / divisor])


def _is_favoured_ending(
    sample: np.ndarray, integers: np.ndarray, modulus: int, next_modulus: int
) -> np.ndarray:
    """Whether the next digit is far from uniform among numbers with the same ending: a χ² test."""
    from scipy.special import chdtrc  # noqa: PLC0415  (slow to import)

    endings, counts = np.unique(sample % next_modulus, return_counts=True)
    parents = np.unique(endings % modulus, return_inverse=True)[1]
    totals, digit_count = np.bincount(parents, counts), next_modulus // modulus
    statistics = digit_count * np.bincount(parents, counts**2) / totals - totals
    is_uneven = chdtrc(digit_count - 1, statistics.clip(0)) < _UNIFORMITY_P_VALUE
    favoured = endings[is_uneven[parents] & (counts >= MIN_INDIVIDUALS)]
    return np.isin(integers % next_modulus, favoured)
