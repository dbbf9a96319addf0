# InferenceX's vLLM recipe for MI355X, with real verification of drafts.
# NEVER RUN, beyond a dry run: no machine of ours holds the model.
pairs: 5

engine:
  device: cuda
  python: /usr/bin/python3 # the one that has the engine, as in its container image
  tensor_parallel: 4
  start_timeout_s: 3600
  env:
    VLLM_ENGINE_READY_TIMEOUT_S: 3600
  args:
    - --block-size=128
    - --language-model-only
    - --enable-prefix-caching
    - --kv-cache-dtype=fp8
    - --tool-call-parser=minimax_m3
    - --enable-auto-tool-choice
    - --trust-remote-code
    - '--default-chat-template-kwargs={"thinking_mode": "enabled"}'
    - --speculative-config.method=eagle3
    - --speculative-config.model=Inferact/MiniMax-M3-EAGLE3-GQA
    - --speculative-config.num_speculative_tokens=3
    - --attention-backend=TRITON_ATTN
    - --moe-backend=aiter
    - --gpu-memory-utilization=0.85
    - --max-num-batched-tokens=32768
    - --stream-interval=20

model:
  weights: amd/MiniMax-M3-MXFP4
  max_context: 1048576

arms:
  baseline: {server: vllm}
  candidate: {server: vllm} # give it its own python, args or env

timing:
  margins: {ttft_p90_ms: 0.05, tpot_p90_ms: 0.03, output_tokens_per_s: 0.03}

profiles:
  agentx:
    traces: [semianalysisai/cc-traces-weka-062126]
    concurrency: 10
    duration_s: 1800
    warmup_requests: 10
    stall_timeout_s: 600
