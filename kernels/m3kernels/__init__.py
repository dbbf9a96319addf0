"""MiniMax-M3 sparse attention: references, Triton kernels, contracts and a vLLM plugin."""
