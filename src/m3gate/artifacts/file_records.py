"""Records the state of files, so that a later loss or change is detected without reading them again."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from m3gate.artifacts import store
from m3gate.system import digests


class FileRecord(msgspec.Struct):
    size: int
    mtime_ns: int
    sha256: str


class FileIndex(store.Stored):
    files: dict[str, FileRecord]


def record_files(directory: Path, paths: Iterable[Path]) -> dict[str, FileRecord]:
    """The keys are relative to `directory`. A path that does not exist is omitted."""
    records = {}
    for path in filter(Path.is_file, paths):
        status = path.stat()
        name = path.relative_to(directory).as_posix()
        records[name] = FileRecord(status.st_size, status.st_mtime_ns, digests.digest_file(path))
    return records


def _is_unchanged(path: Path, record: FileRecord) -> bool:
    """Reads the file only if its time has changed, as it does in a copy of the results."""
    try:
        status = path.stat()
    except OSError:
        return False
    if status.st_size != record.size:
        return False
    return status.st_mtime_ns == record.mtime_ns or digests.digest_file(path) == record.sha256


def list_changed_files(directory: Path, records: dict[str, FileRecord]) -> list[Path]:
    return [directory / name for name, record in records.items() if not _is_unchanged(directory / name, record)]
