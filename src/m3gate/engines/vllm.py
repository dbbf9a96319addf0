"""vLLM as it is installed."""

from m3gate.engines.base import Capability, Engine, LaunchSpec, ServeOptions


class VllmEngine(Engine):
    name = "vllm"
    package = "vllm"
    capabilities = frozenset({Capability.SERVER_LOG, Capability.LOGPROBS, Capability.TINY_MODEL})

    def build_command(self, module: str, options: ServeOptions, default_flags: list[str]) -> list[str]:
        return [
            *(options.python, "-m", module, "serve", options.model),
            "--enable-prompt-tokens-details",
            f"--max-model-len={options.max_context}",
            f"--tensor-parallel-size={options.tensor_parallel}",
            *default_flags,
            *options.arguments,
            f"--served-model-name={options.served_name}",
            f"--host={options.host}",
            f"--port={options.port}",
        ]

    def build_launch_spec(self, options: ServeOptions) -> LaunchSpec:
        return LaunchSpec(self.build_command("vllm.entrypoints.cli.main", options, []))

    def get_environment_name(self, device: str) -> str | None:
        return "vllm-cuda" if device == "cuda" else None
