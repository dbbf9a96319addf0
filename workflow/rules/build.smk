# These rules and `plan` are local, since compute nodes may have no network.
rule engine:
    input:
        flow.get_inputs("engine"),
    output:
        flow.get_output("engine"),
    log:
        results.get_log_path("engine-{arm}"),
    localrule: True
    params:
        command=flow.get_command("engine"),
        key=flow.get_key("engine"),
    shell:
        "{params.command}"


rule build:
    input:
        flow.get_inputs("build"),
    output:
        flow.get_output("build"),
    log:
        results.get_log_path("build-{arm}"),
    localrule: True
    params:
        command=flow.get_command("build"),
        key=flow.get_key("build"),
    shell:
        "{params.command}"


rule model:
    input:
        flow.get_inputs("model"),
    output:
        flow.get_output("model"),
    log:
        results.get_log_path("model"),
    localrule: True
    params:
        command=flow.get_command("model"),
        key=flow.get_key("model"),
    shell:
        "{params.command}"
