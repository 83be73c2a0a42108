"""Run a command, and map its outcome to an exit status."""

import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NoReturn

from keras_fairpre.cli.arguments import build_parser
from keras_fairpre.cli.setting_flags import format_flags
from keras_fairpre.errors import FitError, InputError, format_values

EXIT_SUCCESS, EXIT_DIVERGED, EXIT_BAD_INPUT, EXIT_MISSED, EXIT_INTERRUPTED = 0, 1, 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run `fairpre`.

    Args:
        argv: The arguments after the program's name. By default, those in `sys.argv`.

    Returns:
        The exit status.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    committed_paths: list[Path] = []
    with _handle_signals() as received_signals:
        try:
            arguments = build_parser().parse_args(argv)
            from keras_fairpre.io.output import record_commits  # noqa: PLC0415  (not for --help)

            with record_commits() as committed_paths:
                return _run_command(arguments)
        except (Exception, KeyboardInterrupt) as error:
            commits = _describe_commits(committed_paths)
            # DuckDB and Arrow turn a KeyboardInterrupt into errors of their own.
            if received_signals or isinstance(error, KeyboardInterrupt):
                suffix = f".{commits}" if commits else "; earlier outputs are unchanged."
                status, message = EXIT_INTERRUPTED, f"Interrupted{suffix}"
            elif isinstance(error, InputError | OSError):
                status, message = EXIT_BAD_INPUT, f"{error}{commits}"
            elif isinstance(error, FitError):
                status, message = EXIT_DIVERGED, f"{error}{commits or ' Nothing was saved.'}"
            else:
                raise
            print_status(f"fairpre: {format_flags(message)}")
            return status


def print_status(message: object) -> None:
    """Print to standard error, since standard output is for results."""
    print(message, file=sys.stderr)


def _run_command(arguments: Namespace) -> int:
    from keras_fairpre.cli.logging_setup import import_without_gc  # noqa: PLC0415  (not for --help)

    with warnings.catch_warnings():
        print_once = cache(lambda text: print_status(f"Note: {format_flags(text)}"))
        warnings.showwarning = lambda message, *_, **__: print_once(str(message))
        # Commands are imported on demand, since each needs only some of the libraries.
        module = import_without_gc(f"keras_fairpre.cli.{arguments.module}")
        return getattr(module, f"run_{arguments.command}")(arguments)


@contextmanager
def _handle_signals() -> Iterator[list[int]]:
    """Record SIGINT and SIGTERM, and raise KeyboardInterrupt so that drafts are removed."""
    received_signals: list[int] = []

    def raise_interrupt(number: int, _: object) -> NoReturn:
        received_signals.append(number)
        raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:  # a background job ignores SIGINT
                stack.callback(signal.signal, number, signal.signal(number, raise_interrupt))
        yield received_signals


def _describe_commits(paths: Sequence[Path]) -> str:
    # A commit into another output's draft no longer exists under its path.
    names = format_values(str(path) for path in dict.fromkeys(paths) if path.exists())
    return f" Already written: {names}; other outputs are unchanged." if names else ""
