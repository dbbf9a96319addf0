# Log rules for the messages of vLLM. common.yaml describes the format and the keys.

harmless:
  - id: request_log
    pattern: 'request_logger\.py|Received request [\w-]+: |Generated response [\w-]+'
    match: 'INFO [request_logger.py:5] prompt: NaN detected'
    no_match: 'INFO [loggers.py:5] NaN detected'
  - id: settings_dump
    pattern: 'non-default args:|Initializing a V1 LLM engine|Dumping input data|Dumping scheduler output.*\w\('
    match: 'INFO non-default args: {"port": 8000}'
    no_match: 'ERROR Dumping scheduler output for model execution:'
  - id: optional_import
    pattern: 'Failed to import Triton kernels|WARNING .{0,20}\[import_utils\.py'
    match: 'ERROR Failed to import Triton kernels.'
    no_match: 'ERROR [import_utils.py:9] No module named deep_gemm'
  - id: bad_request
    pattern: 'failed (\(bad request\)|\(input error\)|validation: )'
    match: 'INFO Request a7 failed (bad request): too long.'
    no_match: 'INFO Request a7 failed (engine dead).'

launch:
  - id: launch_banner
    pattern: 'non-default args:|API server version'
    match: 'INFO vLLM API server version 0.20.0'
    no_match: 'INFO API server: shutdown complete'

starting:
  - id: engine_start
    pattern: 'Initializing a V1 LLM|Automatically detected platform|Frontend selection|Resolved architecture'
    match: 'INFO Resolved architecture: MiniMaxM3ForCausalLM'
    no_match: 'INFO Engine 000: Running: 0 reqs'

stopping:
  - id: shutdown
    pattern: 'shutdown triggered|trigger received signal=SIG|Shutting down FastAPI'
    match: 'INFO [shutdown] API server: shutdown triggered'
    no_match: 'INFO shutdown timeout: 30 s'

nonfinite:
  - id: corrupted_requests
    pattern: 'Corrupted: [1-9]'
    match: 'INFO Running: 3 reqs, Corrupted: 2 reqs'
    no_match: 'INFO Running: 3 reqs, Corrupted: 0 reqs'
  - id: corrupted_requests_counter
    pattern: '(?P<seek>corrupted_requests_total)(\{[^}]*\})? +[1-9]'
    match: 'vllm:corrupted_requests_total{engine="0"} 2.0'
    no_match: 'vllm:corrupted_requests_total{engine="0"} 0.0'

fatal:
  - id: engine_start_failure
    pattern: '(EngineCore|WorkerProc) failed to start'
    match: 'ERROR EngineCore failed to start.'
    no_match: 'INFO EngineCore is about to start.'
