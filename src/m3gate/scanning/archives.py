"""Decompresses files and extracts archives, with a limit on their expanded size."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from m3gate.system.bounded_input import CHUNK_BYTES, describe_size
from m3gate.system.outcome import InputError

MIN_EXPANDED_BYTES = 1 << 30
MAX_EXPANSION_RATIO = 200
MAX_MEMBERS = 20_000
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)
ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
TAR_SIGNATURES = (b"ustar\0", b"ustar  \0")
TAR_SIGNATURE_OFFSET = 257


class ExpansionLimit:
    """Counts what one input file expands to, its nested archives included."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._max_bytes = max(MIN_EXPANDED_BYTES, MAX_EXPANSION_RATIO * path.stat().st_size)
        self._decompressed_bytes = 0
        self._extracted_bytes = 0
        self._member_count = 0

    def add_decompressed(self, byte_count: int) -> None:
        self._decompressed_bytes += byte_count
        self._check_limits()

    def add_member(self, byte_count: int) -> None:
        self._extracted_bytes += byte_count
        self._member_count += 1
        self._check_limits()

    def _check_limits(self) -> None:
        if max(self._decompressed_bytes, self._extracted_bytes) > self._max_bytes:
            raise InputError(f"{self._path}: expands to more than {describe_size(self._max_bytes)}; unpack it first")
        if self._member_count > MAX_MEMBERS:
            raise InputError(f"{self._path}: has more than {MAX_MEMBERS:,} members; unpack it first")


class DecompressedStream(io.RawIOBase):
    """Ends at a truncation without raising, because a server that dies logs its fault just before that point."""

    def __init__(self, source: Any, limit: ExpansionLimit) -> None:
        self._source = source
        self._limit = limit
        self.error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.error:
            return 0
        try:
            byte_count: int = self._source.readinto1(buffer)
        except DECOMPRESSION_ERRORS as error:
            self.error = error
            return 0
        self._limit.add_decompressed(byte_count)
        return byte_count


def open_decompressed(stream: IO[bytes], head: bytes, limit: ExpansionLimit) -> DecompressedStream | None:
    """Returns None unless `head`, the first bytes of `stream`, has the signature of gzip, bzip2 or xz."""
    for signature, open_stream in DECOMPRESSORS.items():
        if head.startswith(signature):
            return DecompressedStream(open_stream(stream), limit)
    return None


def is_archive(head: bytes) -> bool:
    return head.startswith(ZIP_SIGNATURES) or head.startswith(TAR_SIGNATURES, TAR_SIGNATURE_OFFSET)


def _check_unique_member(member_path: Path, name: str, path: Path) -> None:
    if member_path.is_file():
        raise InputError(f"{path}: has two members named {name}, so one would overwrite the other")


def _extract_tar(stream: IO[bytes], path: Path, directory: Path, limit: ExpansionLimit) -> str | None:
    import tarfile

    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                limit.add_member(member.size)
                _check_unique_member(directory / tarfile.data_filter(member, str(directory)).name, member.name, path)
                archive.extract(member, directory, set_attrs=False, filter="data")
            # tarfile treats a missing or corrupt header as the end. A valid end has a second block of zeros.
            has_end_marker = False
            while padding := archive.fileobj.read(CHUNK_BYTES):
                has_end_marker = not padding.strip(b"\0")
                if not has_end_marker:
                    return "data follows a corrupt header or the end of the archive"
    except tarfile.FilterError as error:
        raise InputError(f"{path}: {error}") from error
    except (tarfile.TarError, KeyError, ValueError) as error:  # KeyError: a hard link without its target
        return str(error)
    return None if has_end_marker else "the end-of-archive marker is missing"


def _extract_zip(path: Path, directory: Path, limit: ExpansionLimit) -> None:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                limit.add_member(member.file_size)
            for member in archive.infolist():
                if member.filename.startswith("/") or ".." in Path(member.filename).parts:
                    raise InputError(f"{path}: the member {member.filename} is outside the archive")
                _check_unique_member(directory / member.filename, member.filename, path)
                archive.extract(member, directory)
    except (zipfile.BadZipFile, RuntimeError, ValueError, *DECOMPRESSION_ERRORS) as error:  # RuntimeError: encrypted
        raise InputError(f"{path}: cannot extract this zip archive: {error}") from error


def extract_archive(stream: IO[bytes], head: bytes, path: Path, directory: Path, limit: ExpansionLimit) -> str | None:
    """Extracts into `directory`. Returns why a tar archive could be extracted only in part, if so."""
    if head.startswith(ZIP_SIGNATURES):
        _extract_zip(path, directory, limit)
        return None
    return _extract_tar(stream, path, directory, limit)
