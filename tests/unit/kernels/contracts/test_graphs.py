"""The CUDA graph cases, with a fake of graph capture."""

import contextlib

import pytest
import torch

from m3kernels.contracts.runner import Status
from m3kernels.registry import OPS

SELECT_CASE = "select_blocks[graph_replay]"
GRAPH_CASES = [
    "index_score[bf16-graph_replay]",
    SELECT_CASE,
    "sparse_decode[fp8-graph_replay]",
    "fp8_horizontal[graph_replay]",
    "dense_attention[qwen2_0_5b_gqa_hd64-gen-bf16-HND-p32-graph_replay]",
]


class FakeCuda:
    """Graph capture on a CPU. An op records its work in `kernels`, which a replay runs."""

    def __init__(self):
        self.kernels = []
        self.is_capturing = False
        self.is_invalidated = False
        self.sync_debug_mode = 0

    @contextlib.contextmanager
    def capture(self, graph):
        self.synchronize()
        self.is_capturing = True
        try:
            yield
        finally:
            self.is_capturing = False
            if self.is_invalidated:
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def synchronize(self, through_torch=True):
        if through_torch and self.sync_debug_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        if self.is_capturing:
            self.is_invalidated = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    def reset(self):
        assert not self.is_invalidated
        self.kernels = None

    def replay(self):
        for kernel in self.kernels:
            kernel()

    def make_capturable(self, function, after_replay):
        """`after_replay` receives the first argument of the op."""

        def call(*args, **options):
            result = function(*args, **options)

            def run_kernel():
                replayed = function(*args, **options)
                if isinstance(result, tuple):
                    for target, source in zip(result, replayed, strict=True):
                        target.copy_(source)
                elif result is not None:
                    result.copy_(replayed)
                after_replay(args[0])

            if self.is_capturing:
                self.kernels.append(run_kernel)
            return result

        return call


@pytest.fixture
def cuda(monkeypatch):
    fake = FakeCuda()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: fake)
    monkeypatch.setattr(torch.cuda, "graph", fake.capture)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: fake.sync_debug_mode)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: setattr(fake, "sync_debug_mode", mode))
    return fake


def get_reference(case_name):
    op_name = case_name.partition("[")[0]
    return OPS[op_name].reference


@pytest.mark.parametrize("case_name", GRAPH_CASES)
def test_a_correct_replay_passes(run_on_cpu, cuda, case_name):
    outcome = run_on_cpu(case_name, cuda.make_capturable(get_reference(case_name), after_replay=lambda tensor: None))
    assert outcome.status is Status.PASSED, outcome.detail


@pytest.mark.parametrize("case_name", GRAPH_CASES)
def test_a_replay_that_modifies_an_input_fails(run_on_cpu, flip_last_bit, cuda, case_name):
    outcome = run_on_cpu(case_name, cuda.make_capturable(get_reference(case_name), after_replay=flip_last_bit))
    assert outcome.status is Status.FAILED
    assert "modified its input" in outcome.detail


@pytest.mark.parametrize("case_name", GRAPH_CASES)
def test_a_replay_that_leaves_the_captured_output_fails(run_on_cpu, cuda, case_name):
    outcome = run_on_cpu(case_name, get_reference(case_name))  # records no kernel, so the replay does nothing
    assert outcome.status is Status.FAILED
    assert "Error" not in outcome.detail


@pytest.mark.parametrize("through_torch", [True, False])
def test_an_op_that_synchronizes_gets_a_named_skip(run_on_cpu, cuda, through_torch):
    """Only a synchronization that bypasses torch invalidates the capture, and so requires a fresh process."""
    outcome = run_on_cpu(SELECT_CASE, lambda *args: cuda.synchronize(through_torch))
    assert outcome.status is Status.SKIPPED
    assert outcome.uncapturable
    assert outcome.detail.startswith("cannot be captured in a CUDA graph")
    assert cuda.is_invalidated == (not through_torch)
    assert outcome.needs_fresh_process == cuda.is_invalidated
    assert cuda.sync_debug_mode == 0
    assert (cuda.kernels is None) == through_torch


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, Status.FAILED), (NotImplementedError, Status.SKIPPED)])
def test_an_error_of_the_eager_call_is_not_a_capture_failure(run_on_cpu, cuda, error, status):
    def raise_error(*args):
        raise error("injected")

    outcome = run_on_cpu(SELECT_CASE, raise_error)
    assert outcome.status is status
    assert not outcome.uncapturable
