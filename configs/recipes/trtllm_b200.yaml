# InferenceX's TensorRT-LLM recipe for B200, with real verification of drafts.
# NEVER RUN, beyond a dry run: no machine of ours holds the model.
# The probe needs vLLM's scoring API, so the verdict is INCONCLUSIVE unless you add `probe: {enabled: false}`.
pairs: 5

engine:
  device: cuda
  python: /usr/bin/python3 # the one that has the engine, as in its container image
  tensor_parallel: 4
  start_timeout_s: 3600
  args:
    - --config=trtllm_b200.options.yml
    - '--chat_template={model}/chat_template.jinja'

model:
  weights: ./MiniMax-M3-NVFP4 # download nvidia/MiniMax-M3-NVFP4 here, as the chat template must be a file
  max_context: 1048576

arms:
  baseline: {server: trtllm}
  candidate: {server: trtllm} # give it its own python, args or env

timing:
  margins: {ttft_p90_ms: 0.05, tpot_p90_ms: 0.03, output_tokens_per_s: 0.03}

profiles:
  agentx:
    traces: [semianalysisai/cc-traces-weka-062126]
    concurrency: 10
    duration_s: 1800
    warmup_requests: 10
    stall_timeout_s: 600
