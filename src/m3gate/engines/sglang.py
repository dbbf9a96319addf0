"""SGLang as it is installed."""

from m3gate.engines.base import Engine, LaunchSpec, ServeOptions


class SglangEngine(Engine):
    name = "sglang"
    package = "sglang"

    def build_launch_spec(self, options: ServeOptions) -> LaunchSpec:
        command = [
            *(options.python, "-m", "sglang.launch_server"),
            f"--model-path={options.model}",
            "--enable-cache-report",
            "--enable-metrics",
            f"--context-length={options.max_context}",
            f"--tp-size={options.tensor_parallel}",
            *options.arguments,
            f"--served-model-name={options.served_name}",
            f"--host={options.host}",
            f"--port={options.port}",
        ]
        return LaunchSpec(command)
