"""The version of everything that users store: model directories, .keras files, exports, adjusters."""

from keras_fairpre.errors import InputError

FORMAT_VERSION = 2


def require_version(version: object, description: str) -> None:
    """Refuse a format that this release does not know."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{description} has format version {version!r}, and this release reads versions 1 to "
            f"{FORMAT_VERSION}; upgrade keras_fairpre."
        )
