"""SHA-256 of values, files and source trees."""

import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec

from m3gate.system.directories import is_results_directory
from m3gate.system.outcome import InputError

TOOL_OUTPUT_SUFFIXES = ("__pycache__", ".egg-info")
BUILD_DIRECTORIES = {"build", "dist"}  # excluded only at the root, since a subpackage may have these names


def digest_values(*values: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def list_source_files(root: Path) -> list[Path]:
    """Excludes hidden files, results directories and tool output. If `root` is a file, returns only that file."""
    if not root.exists():
        raise InputError(f"{root}: no such file or directory")
    if root.is_file():
        return [root]
    paths = []
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        if "locks" in subdirectories and is_results_directory(Path(directory)):
            subdirectories.clear()
            continue
        excluded_names = BUILD_DIRECTORIES if Path(directory) == root else set()
        subdirectories[:] = [
            name
            for name in subdirectories
            if not (name.startswith(".") or name.endswith(TOOL_OUTPUT_SUFFIXES) or name in excluded_names)
        ]
        paths += [Path(directory, name) for name in names if not name.startswith(".")]
    return sorted(paths)


def digest_tree(root: Path) -> dict[str, str]:
    """Returns the digest of each source file, by its relative path."""
    base = root if root.is_dir() else root.parent
    return {path.relative_to(base).as_posix(): digest_file(path) for path in list_source_files(root)}
