"""Reject a column that identifies people. No message quotes one of its values."""

import re

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.schema.cells import ParsedColumn
from keras_fairpre.schema.columns import MIN_INDIVIDUALS
from keras_fairpre.schema.digits import shorten_to_single_precision
from keras_fairpre.schema.individuals import count_individuals
from keras_fairpre.schema.kinds import Kind

_MIN_DISTINCT_VALUES = 21  # fewer values are codes, such as those of branches
_IDENTIFIER_HEADER = re.compile(
    r"(^|_)(id|uuid|guid|ssn|mrn|e_?mail|(tele)?phone|mobile|passport|iban|address"
    r"|surname|forename|nickname|[fl]name|vorname|nachname|pr[eé]nom|apellidos?|cognome"
    r"|(account|applicant|card|case|citizen|client|customer|employee|member|patient|person|serial"
    r"|staff|student|subject|user)_?(id|key|nbr|no|nr|num|number)"
    r"|(applicant|client|customer|employee|family|first|full|given|last|maiden|middle|patient"
    r"|person|student|user)_?names?)($|_)"
    r"|^(names?|name_(first|last)|nom|nombre|nome)$"
)
_CODE_HEADER = re.compile(r"(^|_)(type|category|class|status|source|disposition|region|branch)_id$")
_NAME_PART_HEADER = re.compile(r"(first|middle|last|given)$")  # of text; numbers may be amounts
_EMAIL = r"[^@\s]+@[^@\s]+\.\w+"
# Frequent given names and surnames of several languages.
_COMMON_NAMES = """
    ahmed ali amanda amy ana andrea andrew anna anne anthony antonio ashley barbara brian carlos
    carmen catherine charles christopher daniel david elena elizabeth emily emma eric fatima
    francisco giuseppe hannah hans ivan james jan jason jean jennifer jessica john jose joseph
    joshua juan julia karen kevin laura li linda lisa luis manuel marco maria marie mark mary
    matthew michael michelle mohammed muhammad nancy nicole olga olivia patricia paul peter pierre
    priya rahul richard robert ryan sandra sara sarah sofia sophie stefan steven susan thomas wei
    william anderson brown chen davis fernandez garcia gonzalez hernandez ivanov johnson jones khan
    kim kumar lee lopez martin martinez miller moore müller nguyen patel rodriguez rossi schmidt
    silva singh smith taylor wang williams wilson zhang
"""
_MIN_NAME_COUNT, _MIN_NAME_SHARE = 8, 0.05  # some towns and products have such names too
_MIN_UNIQUE_SHARE = 0.98  # of rows; a serial number may have a few duplicates
_MAX_SERIAL_STEP = 5  # the mean difference between consecutive serial numbers


def reject_identifier(
    name: str, column: ParsedColumn, kind: Kind, is_declared: bool, individuals: np.ndarray
) -> None:
    """Raise an `InputError` for ids, personal names, e-mail addresses and free text.

    If its `kind` `is_declared` in the settings, a column is rejected only if most values are rare.
    """
    evidence: str | None
    if kind == "category" and _has_mostly_rare_values(column, individuals):
        evidence, alternative = "most of its values belong to fewer than five individuals", ""
    elif is_declared or kind == "date":
        return
    else:
        find_evidence = _find_text_evidence if kind == "category" else _find_number_evidence
        evidence = find_evidence(_normalize_header(name), column)
        setting = "categorical" if kind == "category" else "numeric"
        alternative = f" (or in `{setting}`, if it doesn't)"
    if evidence:
        raise InputError(
            f"Column {name!r} seems to identify people: {evidence}; name it in `id` or "
            f"`drop`{alternative}."
        )


def _has_mostly_rare_values(column: ParsedColumn, individuals: np.ndarray) -> bool:
    counts = count_individuals(column.codes, individuals, len(column.texts))[column.is_present]
    rare_count = counts[counts < MIN_INDIVIDUALS].sum()
    return len(counts) >= _MIN_DISTINCT_VALUES and rare_count > 0.5 * counts.sum()


def _normalize_header(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()


def _find_text_evidence(header: str, column: ParsedColumn) -> str | None:
    texts = column.texts[column.is_present].str.strip()
    if len(texts) and texts.str.fullmatch(_EMAIL).mean() > 0.5:
        return "it holds e-mail addresses"
    if len(texts) < _MIN_DISTINCT_VALUES:
        return None
    if _IDENTIFIER_HEADER.search(header) or _NAME_PART_HEADER.match(header):
        return "its name denotes an identifier and it has many values"
    is_name = texts.str.lower().str.replace(r"[ ,].*", "", regex=True).isin(_COMMON_NAMES.split())
    row_counts = np.bincount(column.codes, minlength=len(column.texts))[column.is_present]
    name_share = np.average(is_name, weights=row_counts)
    if is_name.sum() >= _MIN_NAME_COUNT and name_share >= _MIN_NAME_SHARE:
        return "it holds personal names"
    return None


def _find_number_evidence(header: str, column: ParsedColumn) -> str | None:
    is_present = ~np.isnan(column.numbers)
    numbers = column.numbers[is_present]
    if len(numbers) < _MIN_DISTINCT_VALUES or not np.isfinite(numbers).all() or (numbers % 1).any():
        return None
    if _IDENTIFIER_HEADER.search(header) and not _CODE_HEADER.search(header):
        return "its name denotes an identifier and it has many values"
    if numbers.min() < 0:
        return None
    if np.asarray(column.distinct_values).dtype == np.float32:  # its rounding hides final zeros
        numbers = shorten_to_single_precision(numbers)
    is_unique = len(numbers) >= _MIN_UNIQUE_SHARE * is_present[column.codes].sum()
    is_serial = is_unique and np.ptp(numbers) < _MAX_SERIAL_STEP * len(numbers)
    # An amount of eight digits is usually round, and seldom recurs to the last digit.
    is_long = numbers.min() >= (1e8 if is_unique else 1e7) and (numbers % 10 != 0).mean() > 0.5
    return "it holds serial numbers" if is_serial or (is_long and not _are_dates(numbers)) else None


def _are_dates(numbers: np.ndarray, sample_size: int = 200) -> bool:
    texts = numbers[:sample_size].astype("int64").astype(str)
    return pd.to_datetime(texts, format="%Y%m%d", errors="coerce").notna().all()
