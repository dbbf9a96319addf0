"""Builds a deterministic plan from traces and a seed: each request, its dependencies and its think time."""
