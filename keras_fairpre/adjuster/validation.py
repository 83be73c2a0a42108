"""Reject a batch whose scores or groups are not those of the fit."""

import math
from collections import Counter

import numpy as np
import pandas as pd

from keras_fairpre.adjuster.aggregation import MIN_INTERSECTION_ROWS
from keras_fairpre.adjuster.inputs import Attributes
from keras_fairpre.adjuster.scale import VIOLATION_DESCRIPTIONS, ScoreScale, exceeds_allowance
from keras_fairpre.errors import InputError, format_values
from keras_fairpre.schema import MIN_INDIVIDUALS, compute_token, normalize_spelling

_RARE_SHARE_FACTOR = 2  # allows for sampling noise in the share of rare values


class BatchValidator:
    """Accumulates counts over the chunks of a batch, so that chunk boundaries do not matter."""

    def __init__(self, attributes: Attributes, scale: ScoreScale) -> None:
        self._attributes, self._scale = attributes, scale
        self._score_counts: Counter[str] = Counter()
        self._min_score, self._max_score = math.inf, -math.inf
        self._unknown_values: dict[str, Counter[str]] = {n: Counter() for n in attributes.names}
        self._unknown_intersections: Counter[tuple[int, ...]] = Counter()

    def add_chunk(
        self, scores: np.ndarray, frame: pd.DataFrame, codes: np.ndarray, indices: np.ndarray
    ) -> None:
        """Count a chunk's rows. Value `codes` and intersection `indices` are -1 if unknown."""
        self._score_counts.update(self._scale.count_scores(scores, np.count_nonzero))
        self._min_score = scores.min(initial=self._min_score)
        self._max_score = scores.max(initial=self._max_score)
        if not (is_unstored := indices < 0).any():
            return
        frame, codes = frame[is_unstored], codes[is_unstored]
        for name, is_unknown in zip(self._attributes.names, codes.T < 0, strict=True):
            self._unknown_values[name].update(map(normalize_spelling, frame[name][is_unknown]))
        self._unknown_intersections.update(map(tuple, codes[(codes >= 0).all(1)].tolist()))

    def validate_batch(self) -> None:
        """Raise InputError if the chunks so far, taken together, cannot be adjusted."""
        self._validate_groups()
        for rule, is_violated in self._scale.find_violations(self._score_counts).items():
            if is_violated:
                low, high = self._scale.fitted_range
                raise InputError(
                    f"The scores seem to be on another scale: {VIOLATION_DESCRIPTIONS[rule]}. The "
                    f"fitted range is {low:.4g} to {high:.4g}, and the received scores range from "
                    f"{self._min_score:.4g} to {self._max_score:.4g}. Convert them to the fitted "
                    "scale, or fit on scores like them."
                )

    def _validate_groups(self) -> None:
        """A group that is not stored passes only if it could be one of the fit's rare groups."""
        attributes, row_count = self._attributes, self._score_counts["rows"]
        # A rare group grows with the batch.
        size_ratio = max(row_count // attributes.row_count, 1) if attributes.row_count else 1
        by_attribute = attributes.names, attributes.values, attributes.rare_value_shares
        for name, known, rare_share in zip(*by_attribute, strict=True):
            unknown = self._unknown_values[name]
            token_counts = Counter(map(compute_token, unknown.elements()))
            if unknown and (
                not rare_share
                or max(token_counts.values()) >= MIN_INDIVIDUALS * size_ratio
                or exceeds_allowance(unknown.total(), row_count, _RARE_SHARE_FACTOR * rare_share)
            ):
                raise InputError(
                    f"The attribute {name!r} holds {format_values(dict(unknown.most_common()))} in "
                    f"{unknown.total()} of {row_count} rows, which the fit did not see in "
                    f"{MIN_INDIVIDUALS} or more rows; it knows {format_values(known)}."
                )
        for codes, count in self._unknown_intersections.most_common(1):
            if (
                not attributes.rare_intersection_share
                or count >= MIN_INTERSECTION_ROWS * size_ratio
            ):
                labels = [known[code] for known, code in zip(attributes.values, codes, strict=True)]
                raise InputError(
                    f"The group {dict(zip(attributes.names, labels, strict=True))} had no rows in "
                    f"the fit, or fewer than {MIN_INDIVIDUALS}, and has {count} here; fit on "
                    "scores that include it."
                )
