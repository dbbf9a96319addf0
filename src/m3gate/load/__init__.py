"""Replays a plan against a server, and records the responses."""
