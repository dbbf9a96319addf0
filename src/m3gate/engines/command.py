"""Any OpenAI-style server that the config's `command` starts."""

from m3gate.engines.base import Engine, LaunchSpec, ServeOptions


class CommandEngine(Engine):
    name = "command"

    def build_launch_spec(self, options: ServeOptions) -> LaunchSpec:
        return LaunchSpec(options.arguments)
