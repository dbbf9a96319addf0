"""Captures an op in a CUDA graph, and reports an op that cannot be captured."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..registry import Op
from .snapshots import Arguments, GuardedOp, require_unchanged


class CaptureError(Exception):
    """The op runs eagerly, but not under CUDA graph capture."""

    def __init__(self, cause: Exception, corrupts_process: bool) -> None:
        first_line = str(cause).strip().partition("\n")[0]
        super().__init__(f"{type(cause).__name__}: {first_line}")
        self.corrupts_process = corrupts_process


@contextlib.contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Makes torch raise before a synchronizing CUDA call, which would invalidate the capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


def _capture[T](graph: torch.cuda.CUDAGraph, run: Callable[[], T]) -> T:
    """If ending the capture fails, torch leaves its stream, allocator and generator in capture mode permanently."""
    has_begun = False
    op_error = None
    try:
        with torch.cuda.graph(graph), _forbid_synchronization():
            has_begun = True
            try:
                result = run()
            except Exception as error:
                op_error = error
    except Exception as error:
        if not has_begun:
            raise
        raise CaptureError(op_error or error, corrupts_process=True) from error
    if op_error is not None:
        graph.reset()  # the garbage collector could otherwise destroy it during a later capture, and invalidate that
        raise CaptureError(op_error, corrupts_process=False) from op_error
    return result


def capture_graph[T](op: GuardedOp, call: Callable[[Op], T]) -> tuple[Callable[[], None], T]:
    """Captures `call`, which calls its argument once. Returns a function that replays it, and its result."""
    call(op)  # an eager call compiles the kernels
    captured_arguments: list[Arguments] = []

    def call_unguarded(*args: Any, **options: Any) -> Any:
        captured_arguments.append(op.collect_arguments(*args, **options))
        return op.function(*args, **options)

    graph = torch.cuda.CUDAGraph()
    result = _capture(graph, lambda: call(call_unguarded))
    (arguments,) = captured_arguments

    def replay_graph() -> None:
        with require_unchanged(arguments):
            graph.replay()

    return replay_graph, result
