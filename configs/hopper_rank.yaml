# One rank's attention at agent context lengths, on one Hopper GPU: stock vLLM, which picks FlashInfer, against ours.
# First write the model, with the engine's Python:  python -m m3kernels.bench.rank_model results/rank_model
# Only a dry run of this config has been made.
pairs: 5

engine:
  device: cuda
  args:
    - --dtype=bfloat16
    - --block-size=128
    - --attention-backend=TRITON_ATTN
    - --kv-cache-dtype=fp8
    - '--attention-config={"indexer_kv_dtype": "fp8"}'
    - --kv-cache-memory-bytes=60000000000
    - --max-num-seqs=20
    - --max-num-batched-tokens=8192
    - --max-cudagraph-capture-size=80
    - '--speculative-config={"method": "ngram_gpu", "num_speculative_tokens": 3}'
    - '--kernel-config={"enable_jit_warmup": false, "enable_cutedsl_warmup": false}'

model:
  weights: ../results/rank_model
  max_context: 1048576

arms:
  baseline: {server: vllm}
  candidate: {impl: triton}

timing:
  margins: {ttft_p50_ms: 0.05, ttft_p90_ms: 0.05, tpot_p50_ms: 0.03}

profiles:
  agentx:
    traces: [semianalysisai/cc-traces-weka-062126]
    concurrency: 5
    duration_s: 120
    max_think_s: 1
    warmup_requests: 10 # FlashInfer compiles on each new kind of shape
