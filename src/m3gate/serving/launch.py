"""The command and the environment of an arm's server."""

import os
from pathlib import Path

from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import MODEL, Artifact, StageName
from m3gate.builders.engine import EngineRecord
from m3gate.builders.model import ModelRecord
from m3gate.builders.variables import list_import_paths
from m3gate.engines.base import KernelOptions, LaunchSpec, ServeOptions
from m3gate.system.locks import LOOPBACK
from m3gate.system.processes import NO_TELEMETRY

# A `command` may start any engine, so every server gets these.
COMMON_VARIABLES = {
    "PYTHONUNBUFFERED": "1",
    "VLLM_COMPUTE_NANS_IN_LOGITS": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    **NO_TELEMETRY,
}


def get_arm_python(gate: GateContext, arm: str) -> str:
    return gate.load_fresh_artifact(Artifact(StageName.ENGINE, arm), EngineRecord).python


def get_model_location(gate: GateContext) -> str:
    return gate.load_fresh_artifact(MODEL, ModelRecord).get_location(gate.results.get_path(MODEL))


def get_tokenizer_location(gate: GateContext) -> str:
    return gate.config.model.tokenizer or get_model_location(gate)


def build_arm_env(gate: GateContext, arm: str) -> dict[str, str]:
    """Contracts and serving share it, so both see the same kernels on the same kind of device."""
    config = gate.config
    arm_config = config.get_arm(arm)
    env = os.environ | COMMON_VARIABLES | arm_config.engine.get_variables(config.engine.device)
    env.pop("VLLM_API_KEY", None)  # the server would reject the gate's own client
    if arm_config.engine.package:
        bin_directory = Path(get_arm_python(gate, arm)).parent
        env["PATH"] = os.pathsep.join([str(bin_directory), env.get("PATH", os.defpath)])
    if config.model.is_tiny:
        env["HF_HUB_OFFLINE"] = "1"
    env |= config.get_variables(arm)

    import_paths = list_import_paths(config, arm)
    if arm_config.impl:
        import_paths.insert(0, gate.results.get_site_directory(arm).resolve())
    env["PYTHONPATH"] = os.pathsep.join(map(str, import_paths))
    if arm_config.imported_engine:
        env["PYTHONSAFEPATH"] = "1"  # `python -m` would prefer a checkout in the working directory
    return env


def _expand_placeholders(text: str, options: ServeOptions) -> str:
    """Leaves other braces, such as those of JSON."""
    values = {
        "host": options.host,
        "port": options.port,
        "model": options.model,
        "name": options.served_name,
        "context": options.max_context,
        "gpus": options.tensor_parallel,
        "python": options.python,
    }
    for name, value in values.items():
        text = text.replace(f"{{{name}}}", str(value))
    return text


def build_launch_spec(gate: GateContext, arm: str, port: int, counts_directory: Path) -> LaunchSpec:
    """Its `variables` are the server's whole environment."""
    config = gate.config
    arm_config = config.get_arm(arm)
    options = ServeOptions(
        python=get_arm_python(gate, arm),
        model=get_model_location(gate),
        served_name=config.model.served_name,
        host=LOOPBACK,
        port=port,
        max_context=config.model.max_context,
        tensor_parallel=config.engine.tensor_parallel,
        device=config.engine.device,
        arguments=config.list_arguments(arm),
        kernels=KernelOptions(arm_config.impl, arm_config.indexes, counts_directory) if arm_config.impl else None,
    )
    engine_spec = arm_config.engine.build_launch_spec(options)
    env = build_arm_env(gate, arm)
    for name in arm_config.env:
        env[name] = _expand_placeholders(env[name], options)
    env.update(engine_spec.variables)
    return LaunchSpec([_expand_placeholders(argument, options) for argument in engine_spec.command], env)
