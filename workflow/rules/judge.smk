rule scan:
    input:
        flow.get_inputs("scan"),
    output:
        flow.get_output("scan"),
    log:
        results.get_log_path("scan-{pair}-{arm}"),
    localrule: True
    params:
        command=flow.get_command("scan"),
        key=flow.get_key("scan"),
    shell:
        "{params.command}"


rule evaluate:
    input:
        flow.get_inputs("evaluate"),
    output:
        flow.get_output("evaluate"),
    log:
        results.get_log_path("evaluate-{pair}"),
    localrule: True
    params:
        command=flow.get_command("evaluate"),
        key=flow.get_key("evaluate"),
    shell:
        "{params.command}"


rule judge:
    input:
        flow.get_judge_inputs(checkpoints),
    output:
        flow.get_output("judge"),
    log:
        results.get_log_path("judge"),
    localrule: True
    params:
        command=flow.get_command("judge"),
        key=flow.get_key("judge"),
    shell:
        "{params.command}"


rule report:
    input:
        flow.get_inputs("report"),
    output:
        flow.get_output("report"),
        results.reports,
    log:
        results.get_log_path("report"),
    localrule: True
    params:
        command=flow.get_command("report"),
        key=flow.get_key("report"),
    shell:
        "{params.command}"
