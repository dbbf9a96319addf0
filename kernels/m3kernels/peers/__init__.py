"""Adapters from other projects' kernels to the m3kernels op interface, for contracts and benchmarks."""
