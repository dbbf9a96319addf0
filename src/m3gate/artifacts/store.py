"""Result files: typed, versioned, and never seen half written."""

from pathlib import Path

import msgspec

from m3gate.system.files import write_atomically
from m3gate.system.outcome import InputError

FORMAT_VERSION = 1


class Stored(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    key: str = ""  # digest of all that the record depends on; see `pipeline/keys.py`


def save(path: Path, record: Stored, indent: int = 1) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(record), indent=indent) + b"\n")


def load[S: Stored](path: Path, record_type: type[S]) -> S:
    try:
        content = path.read_bytes()
        version = msgspec.json.decode(content, type=Stored).format_version
        if version > FORMAT_VERSION:
            raise InputError(f"{path}: format version {version} needs a newer m3gate")
        return msgspec.json.decode(content, type=record_type)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: damaged ({error})") from error
