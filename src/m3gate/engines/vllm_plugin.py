"""vLLM with an arm's own kernels, which `m3kernels.vllm_plugin` installs. It serves every `impl` arm."""

from collections.abc import Sequence

from m3gate.engines.base import Capability, LaunchSpec, ServeOptions
from m3gate.engines.flags import parse_flags
from m3gate.engines.vllm import VllmEngine

CPU_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}
CPU_FLAGS = ["--dtype=float32", "--enforce-eager", "--max-num-seqs=16"]

# The plugin bypasses vLLM's own validation of these flags. The contracts define bfloat16 and E4M3 caches.
KV_CACHE_FLAG = "kv-cache-dtype"
INDEX_CACHE_FLAG = "attention-config.indexer-kv-dtype"
GPU_FLAG_VALUES = {
    KV_CACHE_FLAG: ("auto", "bfloat16", "fp8", "fp8_e4m3"),
    INDEX_CACHE_FLAG: ("auto", "bf16", "fp8", "fp8_e4m3"),
    "dtype": ("auto", "bfloat16"),
}
VLLM_KERNEL_FLAG_VALUES = {
    KV_CACHE_FLAG: (*GPU_FLAG_VALUES[KV_CACHE_FLAG], "float16", "fp8_e5m2"),
    INDEX_CACHE_FLAG: GPU_FLAG_VALUES[INDEX_CACHE_FLAG],
}
CPU_FLAG_VALUES = {KV_CACHE_FLAG: ("auto",), INDEX_CACHE_FLAG: ("auto", "bf16")}


class VllmPluginEngine(VllmEngine):
    name = "impl"
    required_version = "0.36.0"  # the plugin patches this version's internals
    capabilities = VllmEngine.capabilities | {Capability.NAN_COUNTER, Capability.KERNEL_PLUGIN}

    def build_launch_spec(self, options: ServeOptions) -> LaunchSpec:
        if options.kernels is None:
            raise ValueError("options.kernels is required")
        default_flags = ["--block-size=128"]
        if options.device == "cpu":
            default_flags += CPU_FLAGS
        variables = {
            "M3KERNELS_IMPL": options.kernels.impl,
            "M3KERNELS_INDEXES": options.kernels.index_layout,
            "M3KERNELS_COUNTS": str(options.kernels.counts_directory),
        }
        return LaunchSpec(self.build_command("m3kernels.vllm_plugin.cli", options, default_flags), variables)

    def get_variables(self, device: str) -> dict[str, str]:
        return dict(CPU_VARIABLES) if device == "cpu" else {}

    def get_environment_name(self, device: str) -> str | None:
        return f"vllm-{device}"

    def find_unsupported_setting(self, arguments: Sequence[str], base_impl: str, device: str) -> str | None:
        supported_values = VLLM_KERNEL_FLAG_VALUES if base_impl == "vllm" else GPU_FLAG_VALUES
        if device == "cpu":
            if base_impl in ("triton", "vllm"):
                return "serves only with engine.device: cuda"
            supported_values = CPU_FLAG_VALUES
        for name, value in dict(parse_flags(arguments)).items():  # the last occurrence of a flag applies
            if name in supported_values and value not in supported_values[name]:
                choices = ", ".join(supported_values[name])
                return f"cannot serve: --{name}={value} is not supported on {device}; choose from {choices}"
            if name.endswith("decode-backend") and value == "latency_specialized":
                return f"cannot serve: --{name}={value} bypasses the kernels under test"
        return None
