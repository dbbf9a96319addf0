"""Runs m3kernels' contracts and benchmarks in a Python that has torch."""
