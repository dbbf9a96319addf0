"""A release gate for MiniMax-M3 inference."""

__version__ = "0.1.0"
