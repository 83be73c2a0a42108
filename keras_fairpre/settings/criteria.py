"""The fairness criteria. To add one, add its class, and its name to the last two statements."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:  # `fairpre --help` imports this module, and must not wait for NumPy
    import numpy as np


@dataclass(frozen=True)
class Criterion:
    """Says which rows' scores must be distributed alike across groups.

    Attributes:
        positive: The setting of that name.
        gap_key, pair_key: The report's keys for the gap, and for its two groups.
        condition: What is held fixed, as text. It may hold the field `{positive}`.
        ignored_bands: Rows in these bands are not compared.
        equalizes_rates: Whether selection rates must be equal, so that the impact ratio applies.
    """

    positive: str | None = None
    gap_key: ClassVar[str]
    pair_key: ClassVar[str]
    condition: ClassVar[str] = ""
    ignored_bands: ClassVar[tuple[int, ...]] = ()
    equalizes_rates: ClassVar[bool] = False

    def select_bands(self, label_bands: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
        """Return the band within which groups are compared, for each of the target's levels.

        Args:
            label_bands: Each level's class, or its fifth of a continuous target.
            is_positive: A mask of the levels that count as positive.
        """
        raise NotImplementedError


class Independence(Criterion):
    """All rows."""

    gap_key, pair_key, equalizes_rates = "gap", "between", True

    def select_bands(self, label_bands: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
        return 0 * label_bands


class Separation(Criterion):
    """Rows with the same true label."""

    gap_key, pair_key, condition = "gap_y", "between_y", "the true label"

    def select_bands(self, label_bands: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
        return label_bands


class EqualOpportunity(Criterion):
    """Rows whose true label is positive."""

    gap_key, pair_key, condition = "gap_tpr", "between_tpr", "a true label of {positive}"
    ignored_bands = (0,)

    def select_bands(self, label_bands: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
        return is_positive.astype(int)


CriterionName = Literal["independence", "separation", "equal_opportunity"]
CRITERIA: dict[str, type[Criterion]] = {
    "independence": Independence,
    "separation": Separation,
    "equal_opportunity": EqualOpportunity,
}
