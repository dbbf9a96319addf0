# hopper.yaml in eager mode, with the stride bug and no contracts. Cross-scoring alone must give FAIL.
pairs: 2

engine:
  device: cuda
  args:
    - --enforce-eager
    - --dtype=bfloat16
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
    impl: fault:stride_blind
    indexes: strided
    contracts: false

probe:
  requests: 12

profiles:
  agentx:
    concurrency: 8
    duration_s: 10
    max_output: 128
    max_think_s: 0.2
    warmup_requests: 4
