"""The engines that a config can name."""

from m3gate.engines.base import Engine
from m3gate.engines.command import CommandEngine
from m3gate.engines.remote import RemoteEngine
from m3gate.engines.sglang import SglangEngine
from m3gate.engines.trtllm import TrtllmEngine
from m3gate.engines.vllm import VllmEngine
from m3gate.engines.vllm_plugin import VllmPluginEngine

# The values of an arm's `server`.
SERVER_ENGINES: dict[str, Engine] = {engine.name: engine for engine in (VllmEngine(), SglangEngine(), TrtllmEngine())}
# The arm keys that select an engine by themselves.
KEY_ENGINES: dict[str, Engine] = {
    engine.name: engine for engine in (VllmPluginEngine(), CommandEngine(), RemoteEngine())
}
