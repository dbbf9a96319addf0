"""Keeps a command within an address space limit (`ulimit -v`), as login nodes set it."""

import os
import re
import resource
import sys

from m3gate.system.outcome import InputError

M_ARENA_MAX = -8  # from glibc's malloc.h
# A failed mmap for a shared library or a thread's stack raises no MemoryError and carries no errno, only this text.
MMAP_FAILURE = re.compile(r"failed to map segment|[Cc]annot allocate memory|can't start new thread|\bMemoryError")


def _get_address_space_limit() -> int | None:
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if soft_limit == resource.RLIM_INFINITY else soft_limit


def limit_malloc_arenas() -> None:
    """glibc reserves 64 MiB of address space for each thread's arena. Child processes do not inherit this setting."""
    if sys.platform == "linux" and _get_address_space_limit():
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(M_ARENA_MAX, 1)


def limit_blas_threads() -> None:
    """OpenBLAS maps a buffer for each core on import. Child processes inherit this, so `run` must not call it."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def is_out_of_memory(error: BaseException) -> bool:
    """An InputError may quote the log of a child process, such as one that could not import torch."""
    if isinstance(error, ImportError | RuntimeError | InputError):
        return bool(_get_address_space_limit() and MMAP_FAILURE.search(str(error)))
    return isinstance(error, MemoryError)


def describe_memory_limit() -> str:
    limit = _get_address_space_limit()
    return f"the address space limit of {limit >> 10} KiB (ulimit -v)" if limit else "the available memory"
