"""The forward passes that the plugin installs, on a fake of the vLLM modules that it patches."""

import sys
from types import SimpleNamespace

import pytest
import torch

from m3kernels.batch import HEAD_DIM, PAGE, TOPK
from m3kernels.contracts.attention import SOFTMAX_SCALE, compare_rows
from m3kernels.contracts.inputs import make_cache, make_step, read_cache, sample_normal
from m3kernels.vllm_plugin import plug

FP8 = torch.float8_e4m3fn
KV_HEADS = 2
HEADS = 8
K_SCALE = 0.37
V_SCALE = 2.5
DECODE_COUNT = 2
PREFILL_Q_LEN = 5
LENGTHS = [300, 129, 200]  # the decode requests, and then one prefill request. Top-k selects all of their blocks.


@pytest.fixture
def vllm(monkeypatch):
    fake = SimpleNamespace(
        indexer_class=type("Indexer", (), {}),
        attention_class=type("Attention", (), {}),
        forward_context=SimpleNamespace(attn_metadata=None),
    )
    modules = {
        "vllm.forward_context": SimpleNamespace(get_forward_context=lambda: fake.forward_context),
        "vllm.models.minimax_m3.common": SimpleNamespace(
            indexer=SimpleNamespace(MiniMaxM3IndexerTritonImpl=fake.indexer_class),
            sparse_attention=SimpleNamespace(MiniMaxM3SparseTritonImpl=fake.attention_class),
        ),
        "vllm.models.minimax_m3.nvidia": SimpleNamespace(model=SimpleNamespace()),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return fake


def make_metadata(step):
    batch = step.batch
    decode = SimpleNamespace(
        block_table=batch.block_table[:DECODE_COUNT],
        seq_lens=batch.seq_lens[:DECODE_COUNT],
        decode_query_len=1,
        query_start_loc=None,
    )
    prefill = SimpleNamespace(
        block_table=batch.block_table[DECODE_COUNT:],
        seq_lens=batch.seq_lens[DECODE_COUNT:],
        max_seq_len=LENGTHS[-1],
        max_query_len=PREFILL_Q_LEN,
        cu_seqlens_q=torch.tensor([0, PREFILL_Q_LEN], dtype=torch.int32),
    )
    return SimpleNamespace(
        num_decodes=DECODE_COUNT,
        num_decode_tokens=DECODE_COUNT,
        num_prefills=1,
        num_actual_tokens=step.token_count,
        decode=decode,
        prefill=prefill,
    )


def compute_dense_attention(step, query, cache, k_scale, v_scale):
    """[tokens, heads, head_dim], from PyTorch's own attention on the dequantized cache."""
    rows = []
    for token_query, request_index, position in zip(query, step.request_indices, step.positions, strict=True):
        keys, values = read_cache(step, cache, request_index)[: position + 1].transpose(0, 1).split(HEAD_DIM, -1)
        q = token_query.double().view(HEADS, 1, HEAD_DIM)
        output = torch.nn.functional.scaled_dot_product_attention(q, keys * k_scale, values * v_scale, enable_gqa=True)
        rows.append(output[:, 0])
    return torch.stack(rows)


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("use_fp8", [False, True])
def test_a_mixed_batch_equals_dense_attention(vllm, use_fp8, strided):
    """vLLM passes an FP8 cache as bytes. Its layers always have scales, which apply only to an FP8 cache."""
    torch.manual_seed(0)
    dtype = FP8 if use_fp8 else torch.bfloat16
    step = make_step(LENGTHS, q_lens=[1] * DECODE_COUNT + [PREFILL_Q_LEN])
    cache = make_cache(step, (KV_HEADS, PAGE, 2 * HEAD_DIM), dtype)
    query = sample_normal(step.token_count, HEADS * HEAD_DIM)
    index_query = sample_normal(step.token_count, KV_HEADS * HEAD_DIM, dtype=dtype)
    topk_buffer = torch.zeros(step.token_count + 3, KV_HEADS, TOPK, dtype=torch.int32)
    indexer = SimpleNamespace(
        index_cache=SimpleNamespace(prefix="index_cache", kv_cache=make_cache(step, (PAGE, HEAD_DIM), dtype)),
        topk_indices_buffer=topk_buffer,
        init_blocks=0,
        local_blocks=1,
    )
    attention = SimpleNamespace(use_fp8_kv=use_fp8, kv_cache_fp8_dtype=FP8, scale=SOFTMAX_SCALE)
    layer = SimpleNamespace(
        layer_name="attention",
        topk_indices_buffer=topk_buffer,
        _k_scale=torch.tensor(K_SCALE),
        _v_scale=torch.tensor(V_SCALE),
    )
    vllm.forward_context.attn_metadata = dict.fromkeys(["index_cache", "attention"], make_metadata(step))
    output = torch.full_like(query, torch.nan)

    plug.install("reference", torch.device("cpu"), strided, lambda op_name, function: function)
    vllm.indexer_class.forward(indexer, index_query)
    vllm.attention_class.forward(attention, layer, query, cache.view(torch.uint8) if use_fp8 else cache, output)

    k_scale, v_scale = (K_SCALE, V_SCALE) if use_fp8 else (1, 1)
    expected = compute_dense_attention(step, query, cache, k_scale, v_scale)
    compare_rows(output.view(-1, HEADS, HEAD_DIM), expected)
