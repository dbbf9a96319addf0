# SGLang's own recipe for B300, which uses no drafts.
# NEVER RUN, beyond a dry run: no machine of ours holds the model.
# The probe needs vLLM's scoring API, so the verdict is INCONCLUSIVE unless you add `probe: {enabled: false}`.
pairs: 5

engine:
  device: cuda
  python: /usr/bin/python3 # the one that has the engine, as in its container image
  tensor_parallel: 4
  start_timeout_s: 3600
  args:
    - --trust-remote-code
    - --reasoning-parser=auto
    - --tool-call-parser=auto
    - --attention-backend=fa4
    - --moe-runner-backend=deep_gemm
    - --chunked-prefill-size=8192
    - --mem-fraction-static=0.75

model:
  weights: MiniMaxAI/MiniMax-M3-MXFP8
  max_context: 1048576

arms:
  baseline: {server: sglang}
  candidate: {server: sglang} # give it its own python, args or env

timing:
  margins: {ttft_p90_ms: 0.05, tpot_p90_ms: 0.03, output_tokens_per_s: 0.03}

profiles:
  agentx:
    traces: [semianalysisai/cc-traces-weka-062126]
    concurrency: 10
    duration_s: 1800
    warmup_requests: 10
    stall_timeout_s: 600
