"""The flags that say how to read a table's file."""

from argparse import Namespace

from keras_fairpre.io.options import USER_OPTIONS, ReadOptions


def get_read_options(arguments: Namespace) -> ReadOptions:
    """The options that the flags give."""
    return ReadOptions(**{name: getattr(arguments, name) for name in USER_OPTIONS})
