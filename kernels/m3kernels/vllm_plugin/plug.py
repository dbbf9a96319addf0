"""Patches an implementation into vLLM's M3 indexer and sparse attention, on any device."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import implementations
from ..batch import HEAD_DIM, PAGE, Batch
from ..implementations import BUILT_IN, SERVING_OPS, Implementation

OpWrapper = Callable[[str, Callable[..., Any]], Callable[..., Any]]


def _get_layer_metadata(layer_name: str) -> Any:
    """Returns None in vLLM's profiling run, when no cache exists yet."""
    from vllm.forward_context import get_forward_context

    metadata_by_layer = get_forward_context().attn_metadata
    return metadata_by_layer[layer_name] if isinstance(metadata_by_layer, dict) else None


def _split_phases(metadata: Any) -> Iterator[tuple[str, slice, Batch]]:
    """Yields the attention op, token slice and batch of each phase. vLLM orders a step's decode tokens first."""
    decode_token_count = metadata.num_decode_tokens
    if metadata.num_decodes:
        phase_metadata = metadata.decode
        max_seq_len = getattr(phase_metadata, "max_seq_len", phase_metadata.block_table.shape[1] * PAGE)
        q_len = phase_metadata.decode_query_len or decode_token_count  # 0 marks ragged draft lengths
        batch = Batch(
            phase_metadata.block_table, phase_metadata.seq_lens, max_seq_len, q_len, phase_metadata.query_start_loc
        )
        yield "sparse_decode", slice(decode_token_count), batch
    if metadata.num_prefills:
        phase_metadata = metadata.prefill
        batch = Batch(
            phase_metadata.block_table,
            phase_metadata.seq_lens,
            phase_metadata.max_seq_len,
            phase_metadata.max_query_len,
            phase_metadata.cu_seqlens_q,
        )
        yield "sparse_prefill", slice(decode_token_count, metadata.num_actual_tokens), batch


def _view_block_indexes(buffer: Tensor, token_count: int, strided: bool) -> Tensor:
    """Views `buffer` as [tokens, kv_heads, topk]. The indexer and attention share the view, so nothing is copied."""
    compact = buffer[:token_count]
    return compact.view(buffer.shape[1], token_count, buffer.shape[2]).transpose(0, 1) if strided else compact


class Phase(NamedTuple):
    attention_op: str
    tokens: slice
    batch: Batch
    blocks: Tensor

    def view_heads(self, tensor: Tensor) -> Tensor:
        """Views [all tokens, heads * 128] as [phase tokens, heads, 128], in one call to minimize host overhead."""
        token_stride, channel_stride = tensor.stride()
        shape = (self.blocks.shape[0], tensor.shape[1] // HEAD_DIM, HEAD_DIM)
        offset = tensor.storage_offset() + (self.tokens.start or 0) * token_stride
        return tensor.as_strided(shape, (token_stride, HEAD_DIM * channel_stride, channel_stride), offset)


class PhaseCache:
    """The phases of the latest step. vLLM builds new metadata for each step, and its layers share it."""

    def __init__(self, strided: bool) -> None:
        self.strided = strided
        self.metadata: Any = None
        self.buffer: Tensor | None = None
        self.phases: list[Phase] = []

    def get_phases(self, metadata: Any, buffer: Tensor) -> list[Phase]:
        if metadata is not self.metadata or buffer is not self.buffer:
            blocks = _view_block_indexes(buffer, metadata.num_actual_tokens, self.strided)
            self.phases = [Phase(op, tokens, batch, blocks[tokens]) for op, tokens, batch in _split_phases(metadata)]
            self.metadata = metadata
            self.buffer = buffer
        return self.phases


def _make_forward_methods(ops: Implementation, strided: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    indexer_phases = PhaseCache(strided)
    attention_phases = PhaseCache(strided)

    def forward_indexer(self: Any, index_query: Tensor) -> tuple[None, None]:
        index_cache = self.index_cache
        if metadata := _get_layer_metadata(index_cache.prefix):
            for phase in indexer_phases.get_phases(metadata, self.topk_indices_buffer):
                scores = ops["index_score"](phase.view_heads(index_query), index_cache.kv_cache, phase.batch)
                ops["select_blocks"](scores, phase.batch, phase.blocks, self.init_blocks, self.local_blocks)
        return None, None

    def forward_attention(self: Any, layer: Any, query: Tensor, cache: Tensor, output: Tensor) -> Tensor:
        if metadata := _get_layer_metadata(layer.layer_name):
            scales = {}
            if self.use_fp8_kv:
                cache = cache.view(self.kv_cache_fp8_dtype)
                scales = {"k_scale": layer._k_scale, "v_scale": layer._v_scale}
            for phase in attention_phases.get_phases(metadata, layer.topk_indices_buffer):
                q = phase.view_heads(query)
                out = phase.view_heads(output)
                ops[phase.attention_op](q, cache, phase.blocks, phase.batch, out, self.scale, **scales)
        return output

    return forward_indexer, forward_attention


def _install_warmup(indexer_class: Any) -> None:
    """vLLM's memory profile skips attention, and calls the indexer's `reserve_workspace` instead."""
    from vllm.config import get_current_vllm_config
    from vllm.forward_context import get_forward_context

    from ..triton_ops import warmup

    initialize = indexer_class.__init__

    def initialize_with_config(self: Any, **options: Any) -> None:
        initialize(self, **options)
        self.vllm_config = get_current_vllm_config()

    def reserve_workspace(self: Any) -> None:
        config = self.vllm_config
        layer = get_forward_context().no_compile_layers[self.index_cache.prefix.removesuffix(".index_cache")]
        shape = warmup.LayerShape(
            heads=layer.num_heads,
            kv_heads=layer.num_kv_heads,
            topk=self.topk_blocks,
            init_blocks=self.init_blocks,
            local_blocks=self.local_blocks,
            cache_dtype=layer.impl.kv_cache_fp8_dtype if layer.impl.use_fp8_kv else layer.kv_cache_torch_dtype,
            index_dtype=self.index_cache.query_dtype,
        )
        limits = warmup.StepLimits(
            max_tokens=config.scheduler_config.max_num_batched_tokens,
            max_requests=config.scheduler_config.max_num_seqs,
            max_seq_len=config.model_config.max_model_len,
            max_decode_q_len=1 + config.num_speculative_tokens,
        )
        warmup.prepare_for_serving(shape, limits, self.topk_indices_buffer.device)

    indexer_class.__init__ = initialize_with_config
    indexer_class.reserve_workspace = reserve_workspace


def _wrap_vllm_kernels(indexer: Any, attention: Any, wrap_op: OpWrapper) -> None:
    for module, name, ops in (
        (indexer, "minimax_m3_index_decode", ("index_score", "select_blocks")),
        (indexer, "minimax_m3_index_score", ("index_score",)),
        (indexer, "minimax_m3_index_topk", ("select_blocks",)),
        (attention, "minimax_m3_sparse_attn_decode", ("sparse_decode",)),
        (attention, "minimax_m3_sparse_attn", ("sparse_prefill",)),
    ):
        for op in ops:
            setattr(module, name, wrap_op(op, getattr(module, name)))


def install(impl: str, device: torch.device, strided: bool, wrap_op: OpWrapper) -> None:
    from vllm.models.minimax_m3.common import indexer, sparse_attention
    from vllm.models.minimax_m3.nvidia import model

    indexer_class = indexer.MiniMaxM3IndexerTritonImpl
    attention_class = sparse_attention.MiniMaxM3SparseTritonImpl
    # By default, vLLM selects FlashInfer or MSA on some GPUs, which would bypass the patched classes.
    indexer.select_indexer_impl_cls = lambda **_: indexer_class
    model.select_main_backend_and_impl_cls = lambda **_: (sparse_attention.MiniMaxM3SparseBackend, attention_class)
    model.minimax_m3_use_flashinfer_msa = lambda **_: False
    if impl == "vllm":
        _wrap_vllm_kernels(indexer, sparse_attention, wrap_op)
        return
    ops = implementations.healthy(device) | implementations.load(impl, device)
    wrapped_ops = {op: wrap_op(op, ops[op]) for op in SERVING_OPS}
    indexer_class.forward, attention_class.forward = _make_forward_methods(wrapped_ops, strided)
    serves_triton = any(ops[op].__module__.startswith(BUILT_IN["triton"]) for op in SERVING_OPS)
    # An arm's source may replace `triton_ops` with a package that has no warm-up.
    if device.type == "cuda" and serves_triton and find_spec(f"{BUILT_IN['triton']}.warmup"):
        _install_warmup(indexer_class)
