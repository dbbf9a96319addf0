# The tiny model on a CPU: compact against strided block indexes.
pairs: 2

arms:
  baseline:
    impl: reference
    indexes: compact
  candidate:
    impl: reference
    indexes: strided
    # To gate your own kernels, name their project and their module:
    # source: ../my-kernels
    # impl: my_kernels.ops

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
