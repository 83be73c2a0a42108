"""The `fairpre` command: parsing and printing."""

from keras_fairpre.cli.program import main

__all__ = ["main"]
