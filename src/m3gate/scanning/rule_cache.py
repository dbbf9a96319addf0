"""An on-disk cache for parsed and compiled log rules. A missing, corrupt or unwritable cache only costs time."""

import contextlib
import zlib
from pathlib import Path

from m3gate.system.directories import get_cache_directory
from m3gate.system.files import write_atomically

CACHE_ERRORS = (OSError, RuntimeError)  # RuntimeError: the user has no home directory
CHECKSUM_BYTES = 4


def _get_entry_path(key: bytes) -> Path:
    return get_cache_directory() / "log_rules" / f"{zlib.crc32(key):08x}"


def _encode_entry(key: bytes, value: bytes) -> bytes:
    """The entry contains the whole key, so a collision of file names is a cache miss."""
    return key + zlib.crc32(value).to_bytes(CHECKSUM_BYTES) + value


def read_cache_entry(key: bytes) -> bytes | None:
    try:
        entry = _get_entry_path(key).read_bytes()
    except CACHE_ERRORS:
        return None
    value = entry[len(key) + CHECKSUM_BYTES :]
    return value if value and entry == _encode_entry(key, value) else None


def write_cache_entry(key: bytes, value: bytes) -> None:
    with contextlib.suppress(*CACHE_ERRORS):
        write_atomically(_get_entry_path(key), _encode_entry(key, value))
