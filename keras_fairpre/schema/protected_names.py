"""Recognise a protected characteristic by its column's name."""

import re

# Age and marital status are left out: a model usually may use them, and conversion needs them.
_PROTECTED = re.compile(
    r"\b(sex|sexual\w*|gender|transgender|male|female|pregnan\w*"
    r"|race|racial|rac \d p|ethnic\w*|hispanic|latin[oax]|indigenous|caste|tribe|skin colou?r"
    r"|religion|religious|creed|faith|disabilit\w*|disabled|handicap\w*|veteran"
    r"|nationality|citizen\w*|nativity|ancestry|immigra\w*|foreign (born|worker)|national origin"
    r"|(native|birth) country|country of (birth|origin)|birthplace)\b"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def is_protected_name(name: str) -> bool:
    """Whether `name` marks race, sex, religion, disability, nationality or the like."""
    return bool(_PROTECTED.search(" ".join(_WORD.findall(name)).lower()))
