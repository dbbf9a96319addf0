"""Finds trace files in a directory or in a Hugging Face dataset."""

from pathlib import Path

from m3gate.config.types import TRACE_SUFFIXES, is_dataset_name
from m3gate.system.outcome import InputError
from m3gate.traffic import hub

DATASET_FILE = "traces.jsonl"


def list_trace_files(path: Path) -> list[Path]:
    if is_dataset_name(path):
        return [hub.download_file(str(path), DATASET_FILE, "dataset")]
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if file.suffix.lower() in TRACE_SUFFIXES and not file.name.startswith(".")]
    if not files:
        raise InputError(f"{path}: contains no .json or .jsonl file")
    return sorted(files)
