"""Counts the executions of each op, including those in CUDA graph replays.

Each count is a memory-mapped file of one int64, named `op@module@pid`. It is always current, and survives a crash.
"""

import functools
import os
from collections import Counter
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ..registry import Op


class CallCounter:
    """Writes counts to `output_directory`. Creating one patches `torch.cuda.CUDAGraph`.

    A call during graph capture executes nothing, so it is recorded with the graph and counted on each replay.
    """

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._mapped_counts: dict[str, memoryview] = {}
        self._active_capture: Counter[str] | None = None
        self._calls_by_graph: WeakKeyDictionary[Any, Counter[str]] = WeakKeyDictionary()
        self._patch_graph_class(torch.cuda.CUDAGraph)

    def wrap_op(self, op_name: str, function: Op) -> Op:
        counter_name = f"{op_name}@{function.__module__}"

        @functools.wraps(function)
        def call_and_count(*args: Any, **options: Any) -> Any:
            if self._active_capture is None:
                self._add_calls(counter_name, 1)
            else:
                self._active_capture[counter_name] += 1
            return function(*args, **options)

        return call_and_count

    def _add_calls(self, counter_name: str, call_count: int) -> None:
        if counter_name not in self._mapped_counts:
            path = self._output_directory / f"{counter_name}@{os.getpid()}"
            self._mapped_counts[counter_name] = np.memmap(path, np.int64, "w+", shape=1).data
        self._mapped_counts[counter_name][0] += call_count

    def _patch_graph_class(self, graph_class: Any) -> None:
        original_capture_begin = graph_class.capture_begin
        original_capture_end = graph_class.capture_end
        original_replay = graph_class.replay

        def capture_begin(graph: Any, *args: Any, **options: Any) -> None:
            original_capture_begin(graph, *args, **options)
            self._active_capture = Counter()
            self._calls_by_graph[graph] = self._active_capture

        def capture_end(graph: Any) -> None:
            self._active_capture = None
            original_capture_end(graph)

        def replay(graph: Any) -> None:
            original_replay(graph)
            for counter_name, call_count in self._calls_by_graph.get(graph, Counter()).items():
                self._add_calls(counter_name, call_count)

        graph_class.capture_begin = capture_begin
        graph_class.capture_end = capture_end
        graph_class.replay = replay
