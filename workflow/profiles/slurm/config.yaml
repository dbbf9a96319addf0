# GPUs, memory and run time come from the gate's config. Add your site's names on the command line:
#   --default-resources slurm_partition=NAME slurm_account=NAME
executor: slurm
jobs: 8
cores: 16 # for each pair's job
latency-wait: 60
slurm-status-command: squeue # works where accounting is off
slurm-init-seconds-before-status-checks: 5
rerun-incomplete: true
nolock: true # the gate holds its own lock, which a crash releases
