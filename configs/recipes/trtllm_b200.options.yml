# The server's own options for trtllm_b200.yaml. NEVER RUN.
max_num_tokens: 16384
max_batch_size: 10
enable_chunked_prefill: true
stream_interval: 20
reasoning_parser: minimax_m3
moe_config: {backend: TRTLLM}
sparse_attention_config: {algorithm: minimax_m3, implementation: msa, indexer_kv_dtype: fp8}
kv_cache_config:
  dtype: fp8
  tokens_per_block: 128
  enable_block_reuse: true
  block_reuse_policy: per_conversation
  use_kv_cache_manager_v2: true
  free_gpu_memory_fraction: 0.94
  host_cache_size: 268435456000
speculative_config: {decoding_type: Eagle3, max_draft_len: 3, speculative_model: Inferact/MiniMax-M3-EAGLE3-GQA}
