from m3gate.workflow import Flow

flow = Flow.load(workflow, config)
results = flow.results


wildcard_constraints:
    arm="baseline|candidate",
    pair=r"[^/]+-\d+",
    wave=r"\d+",


# Fails unless the verdict is PASS. It has no output, so Snakemake deletes no evidence.
rule all:
    input:
        results.verdict,
        results.reports,
    log:
        results.get_log_path("announce"),
    localrule: True
    params:
        command=flow.get_announce_command,
    shell:
        "{params.command}"


# For a workflow that uses this one as a module.
use rule all as passed with:
    output:
        touch(results.passed),


include: "workflow/rules/build.smk"
include: "workflow/rules/check.smk"
include: "workflow/rules/pair.smk"
include: "workflow/rules/judge.smk"


onstart:
    flow.begin(workflow)


onerror:
    flow.conclude_after_error()
