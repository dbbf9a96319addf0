"""The peer adapters' own logic, on a CPU. Fakes replace the vLLM and FlashInfer modules that they import."""

import importlib
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from m3kernels import peers
from m3kernels.batch import HEAD_DIM, PAGE, Batch
from m3kernels.bench import contenders
from m3kernels.peers.metadata import get_ragged_metadata

ADAPTER_NAMES = ("flashinfer_msa", "flashinfer_ops", "vllm_ops", "vllm_triton")


def make_batch(seq_lens, max_q_len, cu_seqlens_q=None):
    block_table = torch.zeros(len(seq_lens), 4, dtype=torch.int32)
    if cu_seqlens_q is not None:
        cu_seqlens_q = torch.tensor(cu_seqlens_q, dtype=torch.int32)
    return Batch(block_table, torch.tensor(seq_lens, dtype=torch.int32), max(seq_lens), max_q_len, cu_seqlens_q)


def unload_adapters():
    for name in ADAPTER_NAMES:
        sys.modules.pop(f"{peers.__name__}.{name}", None)
        vars(peers).pop(name, None)


@pytest.fixture
def msa_ops(monkeypatch):
    """Fakes both libraries, and returns the mock of FlashInfer's `msa_ops`."""
    fake_ops = Mock()
    monkeypatch.setitem(sys.modules, "flashinfer", SimpleNamespace(msa_ops=fake_ops))
    monkeypatch.setitem(sys.modules, "vllm.models.minimax_m3.common.ops", Mock())
    monkeypatch.setitem(sys.modules, "vllm.models.minimax_m3.nvidia.ops", Mock())
    unload_adapters()
    yield fake_ops
    unload_adapters()


def run_flashinfer_decode(blocks, heads=2, **options):
    adapter = importlib.import_module("m3kernels.peers.flashinfer_ops")
    q = torch.zeros(1, heads, HEAD_DIM)
    cache = torch.zeros(1, 1, PAGE, 2 * HEAD_DIM)
    adapter.sparse_decode(q, cache, blocks, make_batch([3 * PAGE], max_q_len=1), torch.empty_like(q), 1.0, **options)


def test_prefill_metadata_counts_visible_blocks_across_a_page_boundary():
    metadata = get_ragged_metadata(make_batch([PAGE + 1, 2], max_q_len=3, cu_seqlens_q=[0, 3, 5]))
    assert metadata.cu_seqlens_q.tolist() == [0, 3, 5]
    assert metadata.prefix_lens.tolist() == [PAGE - 2, 0]
    assert metadata.visible_block_counts.tolist() == [1, 1, 2, 1, 1]


def test_decode_metadata_gives_a_padding_request_no_visible_blocks():
    metadata = get_ragged_metadata(make_batch([2 * PAGE + 1, 0], max_q_len=2))
    assert metadata.cu_seqlens_q.tolist() == [0, 2, 4]
    assert metadata.visible_block_counts.tolist() == [2, 3, 0, 0]


def test_metadata_is_cached_per_batch():
    batch = make_batch([5], max_q_len=1)
    metadata = get_ragged_metadata(batch)
    assert get_ragged_metadata(batch) is metadata
    assert get_ragged_metadata(make_batch([9], max_q_len=1)).prefix_lens.tolist() == [8]


def test_flashinfer_receives_sorted_valid_blocks_and_then_padding(msa_ops):
    run_flashinfer_decode(torch.tensor([[[2, -1, 7, 0]]], dtype=torch.int32))
    _, _, _, blocks = msa_ops.msa_sparse_decode_attention.call_args.args
    assert blocks.tolist() == [[[0, 2, -1, -1]]]


@pytest.mark.parametrize(
    ("stride", "options", "message"),
    [
        (2, {}, "block indexes with gaps"),
        (1, {"heads": 17}, "more than 16 heads"),
        (1, {"v_scale": torch.ones(())}, "cache scales"),
    ],
)
def test_flashinfer_rejects_unsupported_inputs(msa_ops, stride, options, message):
    blocks = torch.zeros(1, 1, 4, dtype=torch.int32)[..., ::stride]
    with pytest.raises(NotImplementedError, match=message):
        run_flashinfer_decode(blocks, **options)


@pytest.mark.parametrize(
    ("custom_ops", "expected_absent"),
    [
        pytest.param(None, {"vllm_producer"}, id="no_module"),
        pytest.param(SimpleNamespace(), {"vllm_producer"}, id="no_kernel"),
        pytest.param(SimpleNamespace(fused_minimax_m3_qknorm_rope_kv_insert=Mock()), set(), id="present"),
    ],
)
def test_the_vllm_producer_is_absent_without_its_cuda_kernel(msa_ops, monkeypatch, custom_ops, expected_absent):
    monkeypatch.setitem(sys.modules, "vllm._custom_ops", custom_ops)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    modules, absent_peers = contenders.import_peers()
    assert absent_peers.keys() == expected_absent
    assert modules.keys() == contenders.PEER_MODULES.keys() - expected_absent
