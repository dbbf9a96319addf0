version: 0.0.1
l0_hopper:
- condition:
    wildcards:
      gpu: ['*h100*', '*h200*']
    terms:
      stage: pre_merge
  tests:
  - build_kv_page_indices
  - select_blocks
  - index_score[fp8-drafts]
  - sparse_decode[fp8-strides-q1-splits1]
  - sparse_decode[fp8-strides-q5-splits2]
  - sparse_decode[fp8-padded_rows]
  - sparse_decode[bf16-page_edges]
  - fp8_horizontal
  - dense_attention[qwen2_0_5b_gqa_hd64-ctx-bf16-HND-p32]
  - sparse_prefill[fp8-scales]
  - sparse_prefill[bf16-unaligned_prefix]
- condition:
    wildcards:
      gpu: ['*h100*', '*h200*']
    terms:
      stage: post_merge
  tests:
  - build_kv_page_indices
  - index_score
  - select_blocks
  - sparse_decode
  - sparse_prefill
  - fp8_indexer
  - fp8_kv_insert
  - fp8_horizontal
  - dense_attention
