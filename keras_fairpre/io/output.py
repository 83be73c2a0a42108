"""Write files and directories atomically: all outputs of a command, or none."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import permutations
from os import PathLike
from pathlib import Path

from keras_fairpre.errors import InputError
from keras_fairpre.io.ownership import (
    ADJUSTER_INDEX,
    MODEL_INDEX,
    SWEEP_INDEX,
    SWEEP_PAGE,
    find_own_files,
)
from keras_fairpre.io.signals import defer_signals

StrPath = str | PathLike[str]
_RESERVED_NAMES = (MODEL_INDEX, ADJUSTER_INDEX, SWEEP_INDEX, SWEEP_PAGE)
_committed_paths: ContextVar[list[Path]] = ContextVar("committed_paths")


@dataclass(frozen=True)
class Output:
    """A file or directory to write.

    Attributes:
        obsolete: Entries of an existing directory to remove even if the new one lacks them.
        private: Whether only the owner may read the file.
    """

    path: StrPath
    overwrite: bool
    obsolete: Collection[str] = ()
    private: bool = False


def require_distinct_paths(*paths: StrPath | None) -> None:
    """Raise InputError if two of `paths` are the same file, or one is inside another."""
    for first, second in permutations([Path(path) for path in paths if path], 2):
        is_same_file = first.exists() and second.exists() and first.samefile(second)
        if is_same_file or first.resolve().is_relative_to(second.resolve()):
            raise InputError(
                f"The outputs {str(first)!r} and {str(second)!r} are the same file, or one is "
                "inside the other; give each a path of its own."
            )


def require_writable_path(
    path: StrPath,
    overwrite: bool,
    inputs: Sequence[StrPath] = (),
    is_directory: bool = False,
    entries: Collection[str] = (),
) -> None:
    """Raise InputError if writing `path` would fail or lose data.

    Args:
        path: The output path.
        overwrite: Whether an existing output may be replaced.
        inputs: Paths that the output must not replace or contain.
        is_directory: Whether the output is a directory.
        entries: The names to replace inside a directory. This package must have written them.
    """
    path = Path(path)
    if not path.exists():
        ancestor = next(parent for parent in path.resolve().parents if parent.exists())
        if not ancestor.is_dir():
            raise InputError(f"{str(ancestor)!r} is a file, so nothing can be written inside it.")
        return
    for source in filter(Path.exists, map(Path, inputs)):
        if path.samefile(source) or path.resolve() in source.resolve().parents:
            raise InputError(f"Writing {str(path)!r} would destroy the input; choose another path.")
    if is_directory and not path.is_dir():
        raise InputError(f"{str(path)!r} is a file, not a directory; choose another path.")
    if path.is_dir() and not any(path.iterdir()):
        return
    if not overwrite:
        raise InputError(f"{str(path)!r} exists; choose another path, or set `overwrite`.")
    if path.is_dir():
        own_files = find_own_files(path)
        if not own_files:
            raise InputError(f"{str(path)!r} is a directory of other files; choose another path.")
        replaced = _list_files(path / name for name in (*_RESERVED_NAMES, *entries))
        require_own_files(replaced, own_files)


def require_own_files(paths: Iterable[Path], own_files: Collection[Path]) -> None:
    """Raise InputError for the first of `paths` that exists and is not in `own_files`."""
    for path in paths:
        if path.is_symlink() or (path.exists() and path not in own_files):
            raise InputError(
                f"{str(path)!r} was not written by keras_fairpre, or has been altered, so "
                "`overwrite` does not replace it; move or delete it, or choose another path."
            )


@contextmanager
def stage_output(path: StrPath, overwrite: bool, obsolete: Collection[str] = ()) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds.

    Other entries of a replaced directory are preserved, unless they are named in `obsolete`.
    """
    with stage_outputs([Output(path, overwrite, obsolete)]) as (staged_path,):
        yield staged_path


@contextmanager
def stage_outputs(outputs: Sequence[Output]) -> Iterator[list[Path]]:
    """Yield a temporary path for each output, and commit all of them if the block succeeds.

    An error, SIGINT or SIGTERM leaves either all outputs old or all new. Each path is in a
    directory that only the owner can read.
    """
    require_distinct_paths(*(output.path for output in outputs))
    for output in outputs:
        require_writable_path(output.path, output.overwrite)
    paths = [Path(output.path).resolve() for output in outputs]
    staged_paths: list[Path] = []
    try:
        with defer_signals():
            for output, path in zip(outputs, paths, strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                directory = tempfile.mkdtemp(prefix=".partial-", dir=path.parent)
                # The given name, not a symlink's target: its suffix selects the format.
                staged_paths.append(Path(directory, Path(os.path.abspath(output.path)).name))
        yield staged_paths
        for output, staged_path in zip(outputs, staged_paths, strict=True):
            _prepare_commit(output, staged_path)
        with defer_signals():
            _commit_outputs(staged_paths, paths)
            _committed_paths.get([]).extend(Path(output.path) for output in outputs)
    finally:
        with defer_signals():
            for staged_path, path in zip(staged_paths, paths, strict=False):
                # After a failed rollback, the backup is the only copy of the earlier output.
                if path.exists() or not _get_backup_path(staged_path).exists():
                    shutil.rmtree(staged_path.parent, ignore_errors=True)


@contextmanager
def record_commits() -> Iterator[list[Path]]:
    """Yield a list that collects the path of each output committed in the block."""
    paths: list[Path] = []
    token = _committed_paths.set(paths)
    try:
        yield paths
    finally:
        _committed_paths.reset(token)


def _list_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Expand directories recursively, without following symlinks."""
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            yield from _list_files(path.iterdir())
        else:
            yield path


def _get_backup_path(staged_path: Path) -> Path:
    return staged_path.with_name(f"{staged_path.name}.earlier")


def _prepare_commit(output: Output, staged_path: Path) -> None:
    """Do every step that is slow or may raise, so that the commit is only renames."""
    path = Path(output.path)
    replaced = [*output.obsolete, *os.listdir(staged_path)] if staged_path.is_dir() else []
    require_writable_path(path, output.overwrite, entries=replaced)
    if path.exists() and path.is_dir() != staged_path.is_dir():
        kind = "directory" if path.is_dir() else "file"
        raise InputError(f"{str(path)!r} is a {kind}; choose another path.")

    def list_ignored(directory: str, _: list[str]) -> list[str]:
        return replaced if Path(directory) == path else []

    if path.is_dir():  # swap whole directories, so that none mixes the files of two runs
        shutil.copytree(path, staged_path, symlinks=True, ignore=list_ignored, dirs_exist_ok=True)
    if output.private:
        staged_path.chmod(0o600)


def _commit_outputs(staged_paths: Sequence[Path], paths: Sequence[Path]) -> None:
    working_directory = Path.cwd()
    try:
        with ExitStack() as rollback:
            for staged_path, path in zip(staged_paths, paths, strict=True):
                # No step can fail after the last one, so a last file is replaced atomically.
                if path.is_dir() or (path.exists() and path != paths[-1]):
                    path.replace(_get_backup_path(staged_path))
                    rollback.callback(_get_backup_path(staged_path).replace, path)
                staged_path.replace(path)
                rollback.callback(path.replace, staged_path)
            rollback.pop_all()
    finally:
        if working_directory in paths:
            os.chdir(working_directory)
