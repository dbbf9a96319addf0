"""Copies or fetches an arm's source into a temporary directory, and applies its patches."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from m3gate.config.arm import GitSource
from m3gate.system import digests
from m3gate.system.outcome import InputError

HUNK_HEADER = re.compile(r"^@@ -(?P<start_line>\d+)[^@]*@@", re.MULTILINE)


def _run_git(directory: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    # The ceiling prevents git from discovering a repository above `directory`.
    env = os.environ | {"GIT_CEILING_DIRECTORIES": str(directory.parent), "GIT_TERMINAL_PROMPT": "0"}
    env.pop("GIT_DIR", None)
    return subprocess.run(["git", *arguments], cwd=directory, env=env, capture_output=True, text=True, errors="replace")


def _format_stderr(process: subprocess.CompletedProcess[str]) -> str:
    return " ".join(process.stderr.split())


def _fetch_commit(source: GitSource, base_directory: Path, directory: Path) -> None:
    local_path = base_directory / source.git
    repository = str(local_path) if local_path.exists() else source.git
    for arguments in (
        ["init", "--quiet"],
        ["fetch", "--quiet", "--depth=1", "--", repository, source.commit],
        ["-c", "core.autocrlf=false", "checkout", "--quiet", source.commit],
    ):
        process = _run_git(directory, *arguments)
        if process.returncode:
            raise InputError(f"cannot fetch {source.commit} from {source.git}: {_format_stderr(process)}")


def _copy_tree(source: Path, directory: Path) -> None:
    for path in digests.list_source_files(source):
        destination = directory / path.relative_to(source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, destination)


def _list_reject_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*.rej") if path.is_file())


def _describe_rejected_hunk(patch: Path, directory: Path) -> str | None:
    """Applies `patch` partially, so that git writes each rejected hunk to `<file>.rej`, and describes the first.

    Returns None if the patch fails for another reason, such as a missing file.
    """
    for stale_path in _list_reject_files(directory):
        stale_path.unlink()
    _run_git(directory, "apply", "--reject", "--", patch)
    for reject_path in _list_reject_files(directory):
        if header := HUNK_HEADER.search(reject_path.read_text(errors="replace")):
            file_name = str(reject_path.relative_to(directory)).removesuffix(".rej")
            return f"in {file_name}, the hunk {header[0]} at line {header['start_line']}"
    return None


def _apply_patch(patch: Path, directory: Path) -> None:
    process = _run_git(directory, "apply", "--", patch)
    if process.returncode:
        cause = _describe_rejected_hunk(patch, directory) or _format_stderr(process)
        raise InputError(f"{patch} does not apply: {cause}")


def prepare_source(source: Path | GitSource, patches: list[Path], base_directory: Path, output_directory: Path) -> Path:
    """Returns the directory of the Python project. A repository's relative path is resolved in `base_directory`."""
    if isinstance(source, GitSource):
        _fetch_commit(source, base_directory, output_directory)
        project_directory = output_directory / source.subdirectory
    else:
        _copy_tree(source, output_directory)
        project_directory = output_directory
    for patch in patches:
        _apply_patch(patch, output_directory)
    if not any((project_directory / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InputError(f"{source}: an arm's source must be a wheel, or a directory with a pyproject.toml")
    return project_directory
