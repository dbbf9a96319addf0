# The tiny model with M3's real head shapes on one Hopper GPU, with FP8 caches and draft tokens:
# vLLM's kernels against ours.
pairs: 2

engine:
  device: cuda
  args:
    - --dtype=bfloat16
    - --kv-cache-dtype=fp8
    - '--attention-config={"indexer_kv_dtype": "fp8"}'
    - '--speculative-config={"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}'
    - --attention-backend=TRITON_ATTN
    - --moe-backend=triton
    - --max-num-seqs=16
    - --gpu-memory-utilization=0.1
    - --kv-cache-memory-bytes=2000000000
    - '--kernel-config={"enable_jit_warmup": false, "enable_cutedsl_warmup": false}'

model:
  tiny: {heads: 32, kv_heads: 2, topk: 16}
  max_context: 8192

arms:
  baseline:
    impl: vllm
    contracts: false
  candidate:
    impl: triton
    indexes: strided

probe:
  requests: 12

profiles:
  agentx:
    concurrency: 8
    duration_s: 10
    max_output: 128
    max_think_s: 0.2
    warmup_requests: 4
