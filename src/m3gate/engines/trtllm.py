"""TensorRT-LLM as it is installed."""

from m3gate.engines.base import Engine, LaunchSpec, ServeOptions


class TrtllmEngine(Engine):
    name = "trtllm"
    package = "tensorrt_llm"

    def build_launch_spec(self, options: ServeOptions) -> LaunchSpec:
        command = [
            *(options.python, "-m", "tensorrt_llm.commands.serve", "serve", options.model),
            f"--max_seq_len={options.max_context}",
            f"--tp_size={options.tensor_parallel}",
            *options.arguments,
            f"--served_model_name={options.served_name}",
            f"--host={options.host}",
            f"--port={options.port}",
        ]
        return LaunchSpec(command)
