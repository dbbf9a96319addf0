"""Digests of the file trees that a server reads: its engine, its import paths and its watched directories."""

import contextlib
import operator
import os
import stat
from collections.abc import Callable
from pathlib import Path

from m3gate.system import digests
from m3gate.system.directories import get_cache_directory, is_results_directory
from m3gate.system.files import write_atomically
from m3gate.system.outcome import InputError

MAX_FILE_COUNT = 1_000_000
MAX_HASHED_BYTES = 1 << 30  # a larger file, such as a shard of weights, contributes only its size to a content digest
# No server reads these, and tools rewrite them frequently.
IGNORED_DIRECTORIES = {".git", "__pycache__", ".snakemake", ".mypy_cache", ".ruff_cache", ".pytest_cache"}

FileEntry = tuple[str, os.stat_result]  # a path relative to the root, and the file's status


def _walk_directory(directory: str, prefix: str, ancestors: frozenset[tuple[int, int]], files: list[FileEntry]) -> None:
    """Appends to `files`. Follows links, except one that leads back to an ancestor."""
    try:
        entries = sorted(os.scandir(directory), key=operator.attrgetter("name"))
    except (PermissionError, FileNotFoundError):  # the server cannot read it either
        return
    if any(entry.name == "locks" for entry in entries) and is_results_directory(Path(directory)):
        return
    for entry in entries:
        try:
            status = entry.stat()
        except OSError:  # a dangling link
            continue
        if stat.S_ISREG(status.st_mode):
            files.append((prefix + entry.name, status))
        elif stat.S_ISDIR(status.st_mode) and entry.name not in IGNORED_DIRECTORIES and len(files) <= MAX_FILE_COUNT:
            inode = (status.st_dev, status.st_ino)
            if inode not in ancestors:
                _walk_directory(entry.path, f"{prefix}{entry.name}/", ancestors | {inode}, files)


def list_files(root: Path) -> list[FileEntry]:
    """Includes hidden files and build output, and excludes results directories. A file `root` has an empty name."""
    if not root.exists():
        return []
    status = root.stat()
    if not root.is_dir():
        return [("", status)] if root.is_file() else []
    files: list[FileEntry] = []
    _walk_directory(str(root), "", frozenset({(status.st_dev, status.st_ino)}), files)
    if len(files) > MAX_FILE_COUNT:
        raise InputError(f"{root} holds more than {MAX_FILE_COUNT} files, too many to check for changes")
    return files


def _digest_statuses(files: list[FileEntry]) -> str:
    """The change time shows an edit that preserves the modification time. A new hard link also sets it, so it is
    ignored for linked files, which is how uv installs packages."""
    rows = [
        (os.fsencode(name), status.st_size, status.st_mtime_ns, status.st_ctime_ns if status.st_nlink == 1 else 0)
        for name, status in files
    ]
    return digests.digest_values(rows)


def digest_metadata(root: Path) -> str:
    """Changes when any file under `root` is written, added or removed. It reads no content."""
    return _digest_statuses(list_files(root))


def _digest_file(path: Path, status: os.stat_result) -> str:
    if status.st_size > MAX_HASHED_BYTES or not os.access(path, os.R_OK):
        return str(status.st_size)
    return digests.digest_file(path)


def digest_content(root: Path, is_included: Callable[[str, os.stat_result], bool] | None = None) -> str:
    """Equal for equal trees at any path. The result is cached for as long as the metadata stays the same."""
    files = [file for file in list_files(root) if is_included is None or is_included(*file)]
    cache_key = digests.digest_values(os.fsencode(root.resolve()), _digest_statuses(files))
    cache_path = get_cache_directory() / "digests" / cache_key
    with contextlib.suppress(OSError):
        return cache_path.read_text()
    digest = digests.digest_values([(os.fsencode(name), _digest_file(root / name, status)) for name, status in files])
    with contextlib.suppress(OSError):  # a read-only cache costs only time
        write_atomically(cache_path, digest.encode())
    return digest
