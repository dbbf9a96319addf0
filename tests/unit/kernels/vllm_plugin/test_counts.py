"""Call counts, as the gate reads them from the counter files."""

import os
import sys

import pytest
import torch

from m3kernels.vllm_plugin.counts import CallCounter


@pytest.fixture
def graph_class(monkeypatch):
    """A new class for each test, since `CallCounter` patches it."""

    class FakeGraph:
        def __init__(self):
            self.calls = []
            self.replay_error = None

        def capture_begin(self, pool=None):
            self.calls.append(f"capture_begin({pool})")

        def capture_end(self):
            self.calls.append("capture_end")

        def replay(self):
            if self.replay_error:
                raise self.replay_error
            self.calls.append("replay")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
    return FakeGraph


@pytest.fixture
def counter(graph_class, tmp_path):
    return CallCounter(tmp_path)


def add(first, second=0):
    return first + second


def read_counts(directory):
    counts = {}
    for path in directory.iterdir():
        op_name, module_name, pid = path.name.split("@")
        assert module_name == __name__
        assert int(pid) == os.getpid()
        counts[op_name] = int.from_bytes(path.read_bytes(), sys.byteorder)
    return counts


def capture_calls(graph, *functions):
    graph.capture_begin(pool=7)
    for function in functions:
        function(1)
    graph.capture_end()
    return graph


def test_each_eager_call_is_counted_immediately(counter, tmp_path):
    decode = counter.wrap_op("sparse_decode", add)
    assert read_counts(tmp_path) == {}
    assert decode(1, second=2) == 3
    assert read_counts(tmp_path) == {"sparse_decode": 1}
    decode(1)
    assert read_counts(tmp_path) == {"sparse_decode": 2}


def test_a_captured_call_is_counted_on_each_replay_and_not_on_capture(counter, graph_class, tmp_path):
    decode = counter.wrap_op("sparse_decode", add)
    graph = capture_calls(graph_class(), decode, decode)
    assert read_counts(tmp_path) == {}
    for _ in range(3):
        graph.replay()
    assert read_counts(tmp_path) == {"sparse_decode": 6}
    assert graph.calls == ["capture_begin(7)", "capture_end", "replay", "replay", "replay"]


def test_a_replay_counts_only_the_calls_of_its_own_graph(counter, graph_class, tmp_path):
    decode = counter.wrap_op("sparse_decode", add)
    score = counter.wrap_op("index_score", add)
    decode_graph = capture_calls(graph_class(), decode)
    capture_calls(graph_class(), score)
    score(1)  # eager, so it belongs to neither graph
    decode_graph.replay()
    decode_graph.replay()
    graph_class().replay()
    assert read_counts(tmp_path) == {"sparse_decode": 2, "index_score": 1}


def test_a_second_capture_replaces_the_calls_of_the_first(counter, graph_class, tmp_path):
    graph = capture_calls(graph_class(), counter.wrap_op("sparse_decode", add))
    capture_calls(graph, counter.wrap_op("index_score", add))
    graph.replay()
    assert read_counts(tmp_path) == {"index_score": 1}


def test_a_failed_replay_is_not_counted(counter, graph_class, tmp_path):
    graph = capture_calls(graph_class(), counter.wrap_op("sparse_decode", add))
    graph.replay_error = RuntimeError("launch failure")
    with pytest.raises(RuntimeError, match="launch failure"):
        graph.replay()
    assert read_counts(tmp_path) == {}
