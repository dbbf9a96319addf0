# smoke.yaml with the stride bug as its candidate. It must give FAIL.
pairs: 2

arms:
  baseline:
    impl: reference
    indexes: compact
  candidate:
    impl: fault:stride_blind
    indexes: strided

probe:
  requests: 4
  new_tokens: 32
  longest_prompt: 1800

profiles:
  agentx:
    concurrency: 4
    duration_s: 6
    max_context: 2048
    max_output: 32
    max_think_s: 0.5
