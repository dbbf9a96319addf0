# Log rules that are not specific to one engine. Every *.yaml file in this directory applies to every log.
#
# `pattern` is a Python regular expression. It is matched against one line, with ANSI escape sequences removed.
# If it has a group named `seek`, the prefilter searches only for that group, so every match must contain it. Choose a
# rare substring. Some groups end inside a word, to avoid words that most lines have: Running, Waiting, INFO.
# `match` and `no_match` are model-written examples, which the tests check. A finding names its rule as <file>.<id>.

# Never a finding: echoed prompts and responses, settings, client errors and known noise.
harmless:
  - id: prometheus_comment
    pattern: '^\s*# (HELP|TYPE) '
    match: '# HELP errors_total Requests with an Error: count'
    no_match: 'ERROR see # HELP for details'
  - id: sanitizer_no_errors
    pattern: 'ERROR SUMMARY: 0 errors'
    match: '========= ERROR SUMMARY: 0 errors'
    no_match: '========= ERROR SUMMARY: 2 errors'
  - id: duplicate_cuda_factory
    pattern: 'Unable to register cu\w+ factory'
    match: 'E0104 Unable to register cuDNN factory'
    no_match: 'E0104 Unable to register memory region'
  - id: numerical_notice
    pattern: 'may cause numerical errors|[Aa]cceptance (rate|length): nan'
    match: 'INFO Drafts: 0, acceptance rate: nan'
    no_match: 'INFO step 4: mean=nan'
  - id: ignorable_exception
    pattern: 'please ignore because|socket\.send\(\) raised exception'
    match: 'socket.send() raised exception.'
    no_match: 'model.forward() raised exception.'
  - id: client_disconnect
    pattern: 'Client disconnected: '
    match: 'ERROR Client disconnected: request 7'
    no_match: 'ERROR Worker disconnected: rank 7'

# A service or a probe that serving does not depend on. Suppresses `error`, `loss` and `trouble`.
auxiliary:
  - id: ray_metrics_connection
    pattern: 'Failed to establish connection to the [\w+ ]{0,20}exporter agent|Running out of retries to +initialize the metrics agent'
    match: 'Failed to establish connection to the metrics exporter agent'
    no_match: 'Failed to establish connection to the raylet'
  - id: ray_dashboard
    pattern: 'Export metrics to agent failed|won.t affect Ray|Failed to (start the dashboard|(send|publish) \w+ to (the )?(event )?aggregator)'
    match: 'ERROR Failed to start the dashboard'
    no_match: 'ERROR Failed to start the worker'
  - id: ray_metrics_source
    pattern: '(metric_exporter|open_telemetry_metric_recorder|metrics_agent_client|file_system_monitor)\.cc:\d+'
    match: 'E metric_exporter.cc:105: timed out'
    no_match: 'E node_manager.cc:105: timed out'
  - id: telemetry_export
    pattern: '(?i)failed to (export|push|send|upload|report) (the )?(metrics|traces|spans?|logs|telemetry|usage (stats|data|report))\b'
    match: 'ERROR Failed to export traces to localhost:4317'
    no_match: 'ERROR Failed to send the KV blocks'
  - id: telemetry_retry
    pattern: 'encountered while exporting (metrics|traces|span|logs)'
    match: 'Transient error encountered while exporting metrics'
    no_match: 'Error encountered while exporting weights'
  # A compiler that is run on empty input, to test for a flag.
  - id: compiler_probe_command
    pattern: '-x ?(hip|cu|cuda|c|c\+\+) (-\S+ )*/dev/null| -[cE] /dev/null'
    match: 'failed to execute:clang++ -x hip -c /dev/null'
    no_match: 'failed to execute:clang++ -x hip -c attention.cu'
  - id: compiler_probe_result
    pattern: 'LLVM option parsing\): |is not supported by hipcc|-- Performing Test \w+ - Failed'
    match: '-- Performing Test HAS_AVX512 - Failed'
    no_match: '-- Build of attention.cu - Failed'

# After `stopping`, these show that another launch has begun, so that errors count again.
starting:
  - id: web_server_start
    pattern: 'Started server process'
    match: 'INFO:     Started server process [7]'
    no_match: 'INFO:     Finished server process [7]'
  - id: weight_loading
    pattern: 'Loading (model|weights|safetensors)'
    match: 'Loading safetensors checkpoint shards: 0%'
    no_match: 'Unloading model'
  - id: start_message
    pattern: '^(?!.*(?i:teardown|shut ?down|clean|drain|exit|terminat)).*\b(?P<seek>[Ss]tarting|[Ll]aunching|[Rr]e-?start|[Rr]elaunch)'
    match: 'Restarting the server'
    no_match: 'INFO starting resource teardown'
  - id: startup_error
    pattern: 'OutOfMemoryError|CUDA out of memory|HIP out of memory|already in use|ModuleNotFoundError|unrecognized arguments'
    match: 'OSError: [Errno 98] Address already in use'
    no_match: 'asyncio.exceptions.CancelledError'

# The server starts to serve.
ready:
  # SGLang puts a timestamp before this line, and has not yet warmed up at that point.
  - id: web_server_ready
    pattern: '(?<!:\d\d\] INFO:     )(?P<seek>Application startup complete)'
    match: 'INFO:     Application startup complete.'
    no_match: '[2027-01-04 15:58:59] INFO:     Application startup complete.'
  - id: llama_cpp_ready
    pattern: 'server is listening on'
    match: 'main: server is listening on http://127.0.0.1:8080'
    no_match: 'main: binding port 8080'

# Shutdown was requested.
stopping:
  - id: web_server_shutdown
    pattern: 'INFO:\s+(?P<seek>Shutting down)\s*$'
    match: 'INFO:     Shutting down'
    no_match: 'INFO:     Shutting down a worker'

# A NaN or an infinity. A finding in every phase.
nonfinite:
  - id: json_encoding
    pattern: 'Out of range float values|unsupported value: NaN'
    match: 'ValueError: Out of range float values are not JSON compliant'
    no_match: 'IndexError: list index out of range'
  # The value, with a verb before or after it.
  - id: nonfinite_reported
    pattern: |-
      (?x) (?P<verb>(?i:\b(detect(ed|s)|found|encounter(ed|s)|got|hit|produc(e[ds]|ing)|return(ed|s)|generated|outputs
        |contain(s|ed|ing)?|ha[sd]|have|still|bec[ao]mes?|(is|are|was|were)(\ all)?):?
        \ (either\ |an?\ |some\ |only\ |\d+\ |invalid\ \w+\ \()?[`'"]?))?
      (?<![Nn]o\ )(?<![Nn]o\ NaN[/ ])(?<![Nn]o\ NaN\ or\ )
      \b(?P<seek>[Nn][Aa][Nn][Ss]?\b|[Ii]nfs?\b|INF[ .,/]|[Nn]on-?[Ff]inite\b|NON-?FINITE\b)
      (?(verb)|(?i:[`'"]?\ ?((values?|logits?|or|and|inf|was|were|is|are|has|have|been)\ ){0,4}
        (detected|found|encountered|happened|observed|appear|occur|produced|propagat|errors?\b
        |(\w+\ )?(in|at|from|after)\ (the\ )?([\w.-]+\ ){0,2}[\w.]{0,30}
         (logit|prob|hidden|output|att(entio)?n|score|weight|kv|layer|tensor|embedding|activation|result))))
    match: 'NaN detected in the logits'
    no_match: 'No NaN detected in the logits'
  # The value and a tensor in one line, unless the line is a negation, a warning of a risk or a setting.
  - id: nonfinite_tensor
    pattern: |-
      (?x) ^(?i:(?!.*\b(no|not|without|may|might|can|could|would|if|avoid\w*|prevent\w*|instead
        |(en|dis)abl\w+|detection|checks?|checking|guard|patterns?|sentinel)\b)
        (?=.*(logit|prob|hidden|output|att(entio)?n|score|weight|scale|layer|tensor|embedding|activation|residual|sampl)))
      .*?(?<![\w=-])(?P<seek>NaNs?\b|[Nn]on-?[Ff]inite\b)(?![:=-]|\ count|\ ?%)
    match: 'hidden_states NaN past the router'
    no_match: 'NaN checks on the logits are enabled'
  - id: nan_flag
    pattern: '(?i)(?<![a-z])(?<!able_)(?<!gate_)(?<!check_)(?<!allow_)(is|has)?(?P<seek>nans?[_ ]?[a-z]{0,7}[''"]? ?[:=?])(?<!ion[:=])(?<!check[:=])(?<!ion[''"]:) ?(tensor\()?(true|[1-9]|0\.0*[1-9])'
    match: 'probe: has_nan=True'
    no_match: 'probe: has_nan=False enable_nan=True'
  - id: inf_flag
    pattern: '(?i)(\b(has|is|any|num)[_ ]?)(?P<seek>infs?[''"]? ?[:=]) ?(tensor\()?(true|[1-9])'
    match: 'probe: has_inf=True'
    no_match: 'probe: has_inf=False'
  - id: finite_check
    pattern: '(?i)(?P<seek>inf[_ ]cou|finite[:=] ?false|is not finite|are not finite)((?<!cou)|nt ?[:=] ?[1-9])'
    match: 'probe: isfinite=False'
    no_match: 'probe: inf_count=0'
  - id: printed_tensor
    pattern: '(\[|\de[+-]\d\d,|\.\d\d\d\d,|\[-?\d+\.\d+,|nan,) *-?(?P<seek>nan[,\]])|\bnan,\[\d+\]nan\b'
    match: 'tensor([0.1250, nan, 0.5000])'
    no_match: 'tensor([0.1250, 0.2500, 0.5000])'
  - id: nan_statistic
    pattern: '(?i)(\b|_)(logprobs?|logits?|mean|(abs|a)?max|min|std|sum|norm|value)[''"]?[:=] ?(tensor\()?-?(?P<seek>nan\b)'
    match: 'step 4: mean=nan'
    no_match: 'step 4: mean=0.5'
  - id: inf_statistic
    pattern: '\b(mean|absmax|amax|std|norm)[:=] ?(?P<seek>inf\b)'
    match: 'step 4: absmax=inf'
    no_match: 'Traffic request rate: inf'
  - id: nan_outputs
    pattern: '(?i)\b(nan|non-?finite) (logits|logprobs?|probabilit|hidden states|activations|outputs?|embeddings?|scores)'
    match: 'Skipped a batch with nan logits'
    no_match: 'Skipped a batch with nano logits'
  - id: nan_assertion
    pattern: '(Error:|Assertion) .{0,60}(?P<seek>isnan|isfinite|NaN values)'
    match: 'AssertionError: the residual isnan'
    no_match: 'INFO the isnan check is on'
  - id: finite_required
    pattern: '(?i)cannot convert float (nan|infinity)|(scales|logits|weights|logprobs?) must be finite'
    match: 'ValueError: the scales must be finite'
    no_match: 'ValueError: the scales must be positive'

# A finding in every phase. A gate attributes it to the machine, so the pair is inconclusive and runs again.
machine:
  - id: gpu_hardware
    pattern: '(?i)uncorrectable (ECC|NVLink)|GPU has fallen off'
    match: 'CUDA error: uncorrectable ECC error encountered'
    no_match: 'INFO ECC mode is on'
  - id: file_system
    pattern: 'No space left on device|Disk quota exceeded|Stale file handle'
    match: 'OSError: [Errno 28] No space left on device'
    no_match: 'INFO 20 GB left on device'

# A finding in every phase.
fatal:
  - id: cuda_fault
    pattern: '(?i)illegal (memory access|instruction)|device-side assert|misaligned address|unspecified launch failure'
    match: 'CUDA error: an illegal memory access was encountered'
    no_match: 'ValueError: illegal argument'
  - id: gpu_driver_fault
    pattern: 'Xid \(PCI|Memory access fault by GPU|HSA_STATUS_ERROR|GPU Hang|Warp (Illegal|Out.of.range|MMU)'
    match: 'Memory access fault by GPU node-2 on address 0x1000'
    no_match: 'INFO Memory access by GPU node-2 is enabled'
  - id: allocator_abort
    pattern: '(free|malloc|realloc|munmap_chunk)(?P<seek>\(\): )(invalid|corrupted|double|unaligned)'
    match: 'free(): invalid size'
    no_match: 'free(): released 7 blocks'
  - id: heap_corruption
    pattern: 'double free or corruption|corrupted (size vs|double-linked)|stack smashing'
    match: 'double free or corruption (out)'
    no_match: 'INFO double buffering is on'
  - id: fatal_signal
    pattern: 'Segmentation fault|Segfault encountered|segfault at |Fatal Python error|Bus error|Signal \((4|6|7|8|11)\) received|Caught signal (4|6|7|8|11)\b|oom[-_]kill'
    match: 'Caught signal 11 (Segmentation fault)'
    no_match: 'Caught signal 15'
  - id: initialization_failure
    pattern: '[Ii]nitialization failed\.'
    match: 'RuntimeError: Engine core initialization failed.'
    no_match: 'Plugin initialization failed, skipping it'
  - id: sanitizer_errors
    pattern: 'ERROR SUMMARY: [1-9]'
    match: '========= ERROR SUMMARY: 2 errors'
    no_match: '========= ERROR SUMMARY: 0 errors'
  - id: benchmark_failed_requests
    pattern: '(?P<seek>Failed requ)ests: +[1-9]'
    match: 'Failed requests:     3'
    no_match: 'Failed requests:     0'
  - id: benchmark_no_success
    pattern: '(?P<seek>Successful) requests: +0\b'
    match: 'Successful requests:     0'
    no_match: 'Successful requests:     320'
  - id: benchmark_failure_rate
    pattern: '(?P<seek>FAIL:) (request failure rate|invalid request counts)'
    match: 'FAIL: request failure rate 12% exceeds 5%'
    no_match: 'PASS: request failure rate 0%'
  - id: aiperf_totals
    pattern: '(?i)profiling\)? (?P<seek>complete \|) completed=(0,|[\d,]+ cancelled=[1-9]|.*(errors=[1-9]|was_cancelled=True))'
    match: 'Phase profiling complete | completed=9, cancelled=2, errors=0'
    no_match: 'Phase profiling complete | completed=9, cancelled=0, errors=0'

# A finding, unless the server became ready afterwards or shutdown had been requested.
error:
  - id: error_level
    pattern: '\b(ERROR|CRITICAL|FATAL)\b|\[[EF][\] ]| E (srv|slot) |\[([Ee]rror|critical|fatal)\]|"level": ?"(error|fatal)"|level=(error|fatal) '
    match: 'ERROR 01-01 00:00:01 [core.py:9] the step failed'
    no_match: 'INFO FLASHINFER_ERROR_CHECK=0'
  - id: glog_level
    pattern: '\b(?P<seek>E0[1-9]|E1[0-2]|F0[1-9]|F1[0-2])[0-3]\d '
    match: 'F0104 15:58:59.123456 77 pool.cpp:12] no pages'
    no_match: 'I0104 15:58:59.123456 77 pool.cpp:12] 7 pages'
  - id: glog_level_with_year
    pattern: '\b(?P<seek>[EF]20\d{6} )\d\d:'
    match: 'E20270104 15:58:59.123456 77 transport.cpp:12] no route'
    no_match: 'W20270104 15:58:59.123456 77 transport.cpp:12] no route'
  - id: torch_or_ray_level
    pattern: '\[E\d{3} |,\d{3} [EC] \d+ \d+\]'
    match: '[E104 15:58:59.123 ProcessGroupNCCL.cpp:7] no route'
    no_match: '[W104 15:58:59.123 ProcessGroupNCCL.cpp:7] no route'
  - id: traceback
    pattern: 'Trace[Bb]ack \(most recent call last\)|hit an exception|[Uu]nhandled exception|Py-?spy dump'
    match: 'Traceback (most recent call last):'
    no_match: 'INFO Tracebacks are shortened'
  - id: exception_line
    pattern: '(^|[\])|\dZ]:?\s)\s*[\w.]+(?P<seek>Error:\s|Exception:\s)'
    match: '[rank0]: RuntimeError: no kernel exists'
    no_match: 'The read gave OSError: no route'
  - id: exception_name
    pattern: '\.(errors?|exceptions)\.[A-Z]\w+: |\w(Error|Exception)\s*$'
    match: 'compiler.errors.TooManyRegisters: 300 of 255'
    no_match: 'INFO imported compiler.errors'
  - id: assertion
    pattern: '(?P<seek>[Aa]ssertion )(error|.{0,300}failed)'
    match: 'Assertion error (attention.hpp:12): pages > 0'
    no_match: 'INFO Assertion checks are on'
  - id: native_abort
    pattern: 'terminate called|core dumped|\bKilled\s*$|std::bad_alloc|what\(\): |panicked at |: fatal error'
    match: 'terminate called after throwing an instance of c10::Error'
    no_match: 'Killed 0 stale processes'
  - id: crash_handler
    pattern: 'Process received signal|End of error message|==== backtrace|\*\*\* Aborted at|MPI_ABORT|BAD TERMINATION|(?i:SIGQUIT received|received SIGQUIT)'
    match: '[n1:77] *** End of error message ***'
    no_match: '[n1:77] *** End of message ***'
  - id: access_log_5xx
    pattern: 'HTTP/[\d.]+(?P<seek>" 5\d\d)'
    match: 'INFO: "POST /v1/completions HTTP/1.1" 500'
    no_match: 'INFO: "POST /v1/completions HTTP/1.1" 200 OK'
  - id: status_5xx
    pattern: '(?i)\bstatus(.codes?)?["'']?[ :=]+50[0-4]\b|Internal ?Server ?Error|Gateway Timeout|Bad Gateway|Service Unavailable|an internal error'
    match: 'INFO path=/v1/completions status=502'
    no_match: 'INFO path=/v1/completions status=200'
  - id: curl_error
    pattern: 'curl: \(\d+\) '
    match: 'curl: (52) Empty reply from server'
    no_match: 'curl: try --help'
  - id: gpu_library_error
    pattern: '(?i)\b(CUDA|HIP|ROCm|cuBLAS|cuDNN|NCCL|NVSHMEM|DeepEP|MPI) (runtime |driver )?(error|failure|timeout|out of memory)'
    match: 'NCCL error in all_reduce'
    no_match: 'NCCL version 2.28.3'
  - id: native_check
    pattern: '(?P<seek>Failed: ).{0,200}\.(cuh?|cpp|cc|hpp|h):\d'
    match: 'INFO launcher: Failed: /src/reduce.cuh:12 invalid argument'
    no_match: 'INFO Failed: 0'
  - id: process_died
    pattern: '(?i)\b(died|crashed)\b|(exited|terminated) (unexpectedly|prematurely|abnormally)|unexpectedly (exit|terminat)|giving up (on|after)'
    match: 'Worker proc 3 died unexpectedly'
    no_match: 'Worker proc 3 exited normally'
  - id: exit_by_signal
    pattern: '(?i)(terminated|exited|killed) (on|by|with|due to) (?P<seek>signal SIG|signal \d|SIGKILL)'
    match: 'rank 3 on node n1 exited on signal 9'
    no_match: 'rank 3 on node n1 exited on request'
  - id: exit_status
    pattern: '(?i)(terminated|exited) (?P<seek>with code|with status|with exit code|with exit status)[ =]-?[1-9]'
    match: 'The scheduler exited with code 1'
    no_match: 'The scheduler exited with code 0'
  - id: signal_exit_code
    pattern: '(?i)(?P<seek>exit ?code)[ :=]+(-[1-9]|13[4-9])'
    match: 'worker finished, exit code: -9'
    no_match: 'worker finished, exit code: 0'
  - id: nonzero_exit
    pattern: 'non-zero exit (code|status)|exited with non-zero|OOMKilled'
    match: '2 ranks exited with non-zero status'
    no_match: '2 ranks exited with zero status'
  - id: watchdog
    pattern: '(?i)watchdog (timeout|caught)|detected by watchdog|health check failed|memory leak detected|hang detected'
    match: 'Watchdog timeout after 300 s'
    no_match: 'INFO watchdog_timeout=300'

# A request or a worker is lost. Treated like `error` at any log level, unless the line is `recovered`.
loss:
  - id: exception_in_message
    pattern: '\w(Error|Exception):\s|\bException(: | raised| in )|: error: |\b(hip|cuda)Error[A-Z]|CUDA_ERROR_|CU(BLAS|DNN)_STATUS_[^S]|NIXL_ERR_|SIG(ABRT|SEGV|BUS|ILL|FPE)\b'
    match: 'WARNING The read gave OSError: no route'
    no_match: 'WARNING The read gave CUBLAS_STATUS_SUCCESS'
  - id: nccl_warning
    pattern: '(?P<seek>NCCL WARN ).{0,200}(rror|ailed|Got completion|Duplicate GPU)'
    match: 'NCCL WARN NET/IB : Got completion with status=12'
    no_match: 'NCCL WARN NET/IB : No device found'
  - id: operation_failed
    pattern: '(?i)fail(ed|s)? to (recv|receive|send|transfer|allocate|execute|advance|launch|deserialize|generate|respond)'
    match: 'WARNING Failed to allocate 7 blocks'
    no_match: 'WARNING Failed to read the CPU name'
  - id: transport_error
    pattern: '(?i)unrecoverable|failed execution|transport error|stream error|Error in request|(collective|recv|send|rpc|transfer) timeout\s*([.,]|from|$)'
    match: 'WARNING transport error on rank 2'
    no_match: 'INFO rpc timeout is 30 s'
  - id: io_failed
    pattern: '(?i)\b(send|recv|receiv|write_|read_)\w*( to| from)?( \S*\d\S*)?(?P<seek> failed \(| failed for)'
    match: 'WARNING Sending to 10.0.0.2 failed (code 7)'
    no_match: 'WARNING Sending to 10.0.0.2 took 7 s'
  # A component, followed by its state.
  - id: component_lost
    pattern: |-
      (?i)(?x: (worker|actor|proc|process|child|scheduler|controller|engine|core|executor|loop|thread|session|task
        |rank|node|peer|instance|server|connection|raylet)s? (\ \S*\d\S*){0,2}
      (\ (has|have|is|are|was|were|been|already|now|appears|seems|to|may|might|be))*
      \ (?P<seek>dead\b|killed|hung\b|stuck|\bstalled|\blost\b|gone\b|unhealthy|unresponsive|unreachable|not\ responding|not\ alive|no\ longer\ alive|no\ longer\ run|terminated\ with))
    match: 'WARNING Worker 3 is unresponsive'
    no_match: 'WARNING Worker 3 is not dead'
  - id: numbered_component_failed
    pattern: '(?i)\b(worker|actor|process|child|scheduler|engine|executor|session|task|requests?|transfer|operations?) \S*?(?P<seek>\d\S* failed|has failed|have failed)\b(?![=:] ?0)'
    match: 'WARNING Request cmpl-7f failed'
    no_match: 'INFO requests 7 failed=0'
  - id: component_failed
    pattern: '(?P<seek>orker failed|rocess failed|ngine failed|xecutor failed|cheduler failed|loop failed|task failed|strap failed|equests? failed|ransfer failed|andshake failed|eartbeat failed)\b(?![=:] ?0)'
    match: 'WARNING The handshake failed'
    no_match: 'INFO requests failed: 0'
  - id: request_timeout
    pattern: '(?i)\b(req|requests?|rid|room|job|transfer|rpc|recv|read|send|handshake|heartbeat|health check|operations?|worker|engine|iteration|barrier|response)(\b|_id).{0,60}?(?P<seek> timed out|exceeded .*timeout)(?!.*without being sent)'
    match: 'WARNING Request a7 timed out after 480 seconds'
    no_match: 'WARNING Request a7 timed out without being sent'
  - id: failure_for_request
    pattern: '(?i)\b(timed out|timeout|failed|failure|error|raised) (\S+ ){0,3}(?P<seek>for req|for rid|for room|for kv_req|waiting for|while wai)'
    match: 'WARNING Page load failed for req 7'
    no_match: 'INFO Page load done for req 7'
  - id: connection_lost
    pattern: '^(?!.*\b[Cc]lient\b).*?(?P<seek>Connection reset by|Connection closed by|Broken pipe)'
    match: 'gloo recv: Connection closed by peer'
    no_match: 'Write to the client: Broken pipe'
  - id: peer_lost
    pattern: '(?i)\b(?P<seek>lost conn|losing conn|lost the conn|lost contact|no heartbeat|missed heartbeat|no available workers|no healthy |shut down too early)'
    match: 'WARNING Losing connection to the decode side'
    no_match: 'INFO Closing connection to the decode side'
  - id: peer_marked_dead
    pattern: '(?i)mark(ed|ing) (\S+ ){0,3}(?P<seek>dead|unhealthy)\b'
    match: 'WARNING Marking peer 10.0.0.2 as dead'
    no_match: 'INFO Marking peer 10.0.0.2 as healthy'
  - id: unhealthy_peers
    pattern: '(found [1-9]\d*|breaker.{0,40}) (?P<seek>unhealthy|exited|opened|-> [Oo]pen)'
    match: 'WARNING found 2 unhealthy workers'
    no_match: 'INFO found 0 unhealthy workers'
  - id: peer_removed
    pattern: '(?i)(?P<seek>removing dead|removing unhealthy|check evicted|consecutive failures|permanently dropped)'
    match: 'WARNING Removing dead worker 3'
    no_match: 'INFO Removing idle worker 3'
  - id: request_dropped
    pattern: '(?i)\b(?P<seek>failing |terminating |dropping |dropped |reaped |reaping )(?!(\w+ ){0,2}(for|of|from|in) )([\w-]+ ){0,2}(req|job|send|room|fetch)'
    match: 'WARNING Dropping 2 queued requests'
    no_match: 'INFO Dropping the cache for req 7'
  - id: request_aborted
    pattern: '(?P<seek>[;,] abort|decode: abort)(ed|ing) (\w+ ){0,2}(req|transfer)'
    match: 'retract_decode: aborted request 7'
    no_match: 'INFO Request a7 aborted.'
  - id: abort_with_cause
    pattern: '(?P<seek>[Aa]bort.* due to|[Aa]bort.* because).{0,30}(?i:OOM|memory|time ?out|error|fail)'
    match: 'WARNING Aborted the request due to OOM'
    no_match: 'INFO Aborted the request due to a disconnect'
  - id: request_expired
    pattern: '(?i)(?P<seek>KV expired|expired KV|expired remote|expired before|never arrived|for failed request|request queue is full|no finish_reason)'
    match: 'WARNING Freeing expired KV blocks'
    no_match: 'INFO Freeing unused KV blocks'

# The line says that the engine recovered. Suppresses `loss` and `trouble`.
recovered:
  - id: fallback
    pattern: '(?i)(fall(ing|s)?|fell)[ -]?back|([,;]|will) (retry|skip|ignor|continu|proceed|rebuild|recomput|resetting|using|keeping|leaving|preserving|truncating|trying|overriding|clamping)'
    match: 'Failed to find a tuned config, falling back to the default'
    no_match: 'Failed to find a tuned config'
  - id: retry
    pattern: '(?i)\b(retrying|skipping|ignor(e|ing)|treating|defaulting|disabling|rescheduled|harmless|non-?fatal)\b'
    match: 'The send failed. Retrying.'
    no_match: 'The send failed after 3 retries.'
  - id: expected_failure
    pattern: '(?i)\b(is|be) (disabled|ignored|skipped)\b|\b(this|it) is (expected|normal)|attempt[ =]\d+/|to silence|will not be (stor|cach|appli)ed|\. Using '
    match: 'The probe failed, so the feature is disabled'
    no_match: 'The probe failed, so the server exits'
  - id: precaution
    pattern: '(?i)\b(may|might|can|could) (cause|lead|result)|to (avoid|prevent) (\S+ ){0,2}(out of memory|SIG|crash|dead|error|fail|time|corrupt)'
    match: 'Picking another kernel to avoid a SIGSEGV'
    no_match: 'The kernel caused a SIGSEGV'
  - id: optional_import
    pattern: '(?i)(failed to|not|unable to) import|import (failed|error)'
    match: 'Failed to import deep_gemm'
    no_match: 'Failed to launch deep_gemm'

# SGLang and native code print no level, so these match words. Treated like `error`, unless `recovered` or `minor`.
trouble:
  - id: failure_word
    pattern: '(?<![\w/.''"=-])(?<!\b0 )(?<![Nn]o )(?<!\ba )(?P<seek>[Ff]ailed|FAILED|[Ff]ail to|[Ff]ailure|[Ee]rror|[Ee]xception|[Ff]atal)(?![\w/''"=-]|\.\w|( \w+){0,2} ?[:|] +(0|None)\b| rate| handler)'
    match: 'The page copy failed'
    no_match: 'batch done, failed=0, errors: 0'
  - id: timeout_word
    pattern: '(?i)(?P<seek>timed out|timeout)(?<![-.]timeout)((?<=d out)|\s*$|[.,]\s|!| \(\d+\w?\) for| (after|while|when|on|in|at|occurred|exceeded|expired|reached|detected)\b)'
    match: 'combine receiver timeout, channel: 3'
    no_match: 'options: timeout=600'
  - id: fault_word
    pattern: '(?i)(?<![\w-])(?P<seek>is stuck|got stuck|deadlock|unresponsive|unreachable|refused|out of memory|out of range|out of bounds|mismatch\w*|does not match|corruption|must restart|already in use)\b'
    match: 'Page count mismatch'
    no_match: 'options: --ignore-mismatch'
  - id: inability
    pattern: '\b([Cc]ould not|[Cc]ouldn.t|[Cc]annot|[Uu]nable to|[Dd]id not) (connect|fetch|reach|resolve|allocate|send|receive|respond|start|schedule|complete|become|bind|launch|access)'
    match: 'Could not reach the other side'
    no_match: 'Could not find a tuned config'
  - id: resource_shortage
    pattern: '(?i)(not enough|insufficient) (\w+ ){0,2}(memory|space|blocks|pages|slots)'
    match: 'Not enough host memory'
    no_match: 'Not enough samples'
  - id: native_status
    pattern: ': non-zero status: |: NULL value |raised(: | mid-| before)|[a-z]Error\b[^("'']|\bAborted\s*$|[Dd]etected errors|unexpectedly|not ready after|exceeds (\w+ )?capacity'
    match: 'init.cu:12: non-zero status: 7 no peers'
    no_match: 'init.cu:12: status: 0'

# A level below error, or a task that serving does not depend on. Suppresses `trouble`.
minor:
  - id: low_level
    pattern: '(?<![=\w])(?P<seek>INFO|DEBUG|TRACE|WARN)(ING)?\b'
    match: 'WARNING The page copy failed'
    no_match: 'NCCL_DEBUG=INFO: the page copy failed'
  - id: abbreviated_low_level
    pattern: '[Ww]arn(ing)?[:\] (]|\[(info|debug|[IWDV][\]\d])|(^|[ :])[IWD]\d{0,8} '
    match: '0.01.234 W slot update: failed to reuse the prompt'
    no_match: '0.01.234 E slot update: failed to decode'
  # This rule and the next match only before a colon, after which comes the text of an exception.
  - id: cleanup
    pattern: '(?i)(^|\] )[^:]*(\b|_)(?P<seek>clean|teardown|shut ?down|clos[ei]|remov|delet|unlink|releas|recycl|evict|deregist|unregist|destroy)'
    match: 'Failed to close a handle'
    no_match: 'The step failed: the handle was closed'
  - id: diagnostics
    pattern: '(?i)(^|\] )[^:]*\b(?P<seek>profil|metric|trace |tracing|publisher|snapshot|NUMA|affinity|ulimit|coredump|optional|plugin|autotun|tuning|JIT |NVML)'
    match: 'Failed to write metrics: read-only directory'
    no_match: 'The step failed: the profiler is on'
  - id: optional_step
    pattern: '(?i)fail(ed)? to (parse|determine|detect|probe|infer|save|prefetch|pre-?warm|set R)|Host(Free|Unregister) failed|(will|may|might) fail'
    match: 'Failed to parse the arguments of a tool call'
    no_match: 'Failed to write page 7 to the host cache'
  - id: disabled_feature
    pattern: '(?i)deprecat|not installed|\bdisabled(:| globally| because)|\b(rollback to|fixing) '
    match: 'Error: the option is deprecated'
    no_match: 'Error: the option is invalid'
  # Parts of a traceback that has already been counted.
  - id: traceback_part
    pattern: 'the above exception|frame #\d+: '
    match: 'During handling of the above exception, another exception occurred:'
    no_match: 'The step raised an exception'
