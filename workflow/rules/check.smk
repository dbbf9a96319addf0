rule check:
    input:
        flow.get_inputs("check"),
    output:
        flow.get_output("check"),
    log:
        results.get_log_path("check-{arm}"),
    resources:
        **flow.contract_resources,
    params:
        command=flow.get_command("check"),
        key=flow.get_key("check"),
    shell:
        "{params.command}"
