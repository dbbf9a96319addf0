rule plan:
    input:
        flow.get_inputs("plan"),
    output:
        flow.get_output("plan"),
    log:
        results.get_log_path("plan-{pair}"),
    localrule: True
    params:
        command=flow.get_command("plan"),
        key=flow.get_key("plan"),
    shell:
        "{params.command}"


# One job runs both arms, so they share a node and a device.
rule pair:
    input:
        flow.get_inputs("pair"),
    output:
        flow.get_output("pair"),
    log:
        results.get_log_path("pair-{pair}"),
    threads: flow.pair_threads
    resources:
        **flow.pair_resources,
    params:
        command=flow.get_command("pair"),
        key=flow.get_key("pair"),
    shell:
        "{params.command}"


# Chooses the pairs that run next, from the results so far. Every run decides again.
checkpoint schedule:
    input:
        flow.get_wave_inputs(checkpoints),
    output:
        flow.get_output("schedule"),
    log:
        results.get_log_path("schedule-{wave}"),
    localrule: True
    params:
        command=flow.get_command("schedule"),
        run=flow.run_token,
        wave_size=flow.get_wave_size(rules.pair),
    shell:
        "M3GATE_WAVE_SIZE={params.wave_size} {params.command}"
