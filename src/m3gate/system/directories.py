"""Directories that m3gate recognises or owns."""

from pathlib import Path

import platformdirs

RUN_LOCK = Path("locks", "run")  # every results directory has this file


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("m3gate")


def is_results_directory(directory: Path) -> bool:
    return (directory / RUN_LOCK).is_file()
