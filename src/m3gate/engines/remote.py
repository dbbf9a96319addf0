"""A server that is already running at the config's `url`."""

from m3gate.engines.base import Engine


class RemoteEngine(Engine):
    name = "url"
    capabilities = frozenset()
