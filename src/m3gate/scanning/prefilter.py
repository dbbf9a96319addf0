"""Searches for many patterns at once with Hyperscan. It may report a false match, but never misses a true one."""

import contextlib
import threading

import hyperscan

from m3gate.scanning.rule_cache import read_cache_entry, write_cache_entry

FLAGS = hyperscan.HS_FLAG_PREFILTER | hyperscan.HS_FLAG_MULTILINE

type Candidates = list[tuple[int, int]]  # the end offset and the pattern index of each possible match, sorted


def _load_database(patterns: list[bytes]) -> hyperscan.Database:
    """Compilation takes about as long as a scan of 300 MB, so the database is cached."""
    cache_key = repr((FLAGS, patterns)).encode()
    if serialized := read_cache_entry(cache_key):
        with contextlib.suppress(hyperscan.error):  # compiled by another Hyperscan version or for another CPU
            return hyperscan.loadb(serialized, hyperscan.HS_MODE_BLOCK)
    database = hyperscan.Database()
    database.compile(patterns, ids=list(range(len(patterns))), flags=FLAGS)
    write_cache_entry(cache_key, hyperscan.dumpb(database))
    return database


class Prefilter:
    """Thread-safe."""

    def __init__(self, patterns: list[bytes]) -> None:
        self._database = _load_database(patterns)
        self._thread_state = threading.local()

    def find_candidates(self, text: bytes | bytearray) -> Candidates:
        candidates: Candidates = []

        def add_candidate(pattern_index: int, _start: int, end: int, _flags: int, _context: object) -> None:
            candidates.append((end, pattern_index))

        if not hasattr(self._thread_state, "scratch"):
            self._thread_state.scratch = hyperscan.Scratch(self._database)
        self._database.scan(text, add_candidate, scratch=self._thread_state.scratch)  # type: ignore[type-var]
        return sorted(candidates)
