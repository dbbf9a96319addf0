# Log rules for the messages of SGLang. common.yaml describes the format and the keys.

harmless:
  - id: request_log
    pattern: '(Receive|Finish): obj='
    match: 'Receive: obj=GenerateReqInput(text="NaN detected")'
    no_match: 'Receive failed: NaN detected'
  - id: settings
    pattern: 'server_args='
    match: 'server_args=ServerArgs(enable_nan_detection=True)'
    no_match: 'ValueError: invalid server_args'
  - id: optional_import
    pattern: 'Ignore import error'
    match: 'Ignore import error when loading a model module'
    no_match: 'ImportError: No module named sgl_kernel'
  - id: retraction
    pattern: 'out of memory happened\. #retracted_reqs'
    match: 'Decode out of memory happened. #retracted_reqs: 2'
    no_match: 'Decode out of memory. Try a smaller batch.'
  - id: client_abort
    pattern: 'disconnected from the client side|Aborted by AbortReq'
    match: 'Error: Request is disconnected from the client side'
    no_match: 'Error: Request is disconnected from the prefill side'

launch:
  - id: launch_banner
    pattern: 'server_args='
    match: 'server_args=ServerArgs(tp_size=8)'
    no_match: 'Reading server_args from a file'

starting:
  - id: engine_start
    pattern: 'Load weight begin|Init torch distributed'
    match: 'Load weight begin. avail mem=78 GB'
    no_match: 'Destroy torch distributed'

ready:
  - id: ready
    pattern: 'fired up and ready to roll'
    match: 'The server is fired up and ready to roll!'
    no_match: 'The server is not ready'

stopping:
  - id: shutdown
    pattern: 'SIGTERM received'
    match: 'SIGTERM received. Draining requests.'
    no_match: 'SIGQUIT received.'

fatal:
  - id: unhealthy_shutdown
    pattern: 'while health check failed'
    match: 'SIGTERM received while health check failed'
    no_match: 'SIGTERM received. Draining requests.'

error:
  - id: crash
    pattern: 'before crash|crash dump already|for CUDA coredumps|(Prefill|Decode) out of memory'
    match: 'Prefill out of memory. Try a smaller batch.'
    no_match: 'Prefill batch, #new-seq: 1'
