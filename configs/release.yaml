# Real weights on eight H200s, with InferenceX's serving flags and real verification of drafts.
# Only a dry run of this config has been made: no machine of ours holds the model.
pairs: 5

engine:
  device: cuda
  tensor_parallel: 8
  start_timeout_s: 3600
  env:
    VLLM_ENGINE_READY_TIMEOUT_S: 3600
  args:
    - --attention-backend=TRITON_ATTN
    - --language-model-only
    - --enable-prefix-caching
    - --kv-cache-dtype=fp8
    - --gpu-memory-utilization=0.9
    - --max-num-seqs=20
    - --max-cudagraph-capture-size=80
    - --reasoning-parser=minimax_m3
    - --tool-call-parser=minimax_m3
    - --enable-auto-tool-choice
    - --trust-remote-code
    - '--default-chat-template-kwargs={"thinking_mode": "enabled"}'
    - >-
      --speculative-config={"method": "eagle3", "model": "Inferact/MiniMax-M3-EAGLE3-GQA",
      "num_speculative_tokens": 3, "attention_backend": "FLASH_ATTN"}

model:
  weights: MiniMaxAI/MiniMax-M3-MXFP8
  max_context: 1048576

arms:
  baseline:
    impl: vllm
    contracts: false
  candidate:
    impl: triton
    indexes: strided

timing:
  margins:
    ttft_p90_ms: 0.05
    tpot_p90_ms: 0.03
    output_tokens_per_s: 0.03

profiles:
  agentx:
    traces: [semianalysisai/cc-traces-weka-062126]
    concurrency: 10
    duration_s: 1800
    warmup_requests: 10
    stall_timeout_s: 600
