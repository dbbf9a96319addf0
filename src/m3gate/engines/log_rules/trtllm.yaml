# Log rules for the messages of TensorRT-LLM. common.yaml describes the format and the keys.

harmless:
  - id: warmup_notice
    pattern: 'introduced to KVCache during warmup|Skipping tactic'
    match: '[W] NaNs/Infs have been introduced to KVCache during warmup'
    no_match: '[W] NaNs found in KVCache'
  - id: client_abort
    pattern: 'Received stop request for requestId'
    match: '[ERROR] Received stop request for requestId 7'
    no_match: '[ERROR] Encountered an error for requestId 7'

launch:
  - id: launch_banner
    pattern: 'TensorRT.LLM version: '
    match: 'TensorRT-LLM version: 1.2.0'
    no_match: 'TensorRT-LLM backend: pytorch'

fatal:
  - id: worker_start_failure
    pattern: 'worker initialization error'
    match: 'Executor worker initialization error'
    no_match: 'Executor worker initialization done'
