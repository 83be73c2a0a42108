"""Escape text for Matplotlib."""


def escape_label(text: object) -> str:
    """Escape `text`: "$" would start a formula, and a leading "_" would hide a legend entry."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped
