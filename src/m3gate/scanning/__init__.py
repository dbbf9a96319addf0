"""Finds serving errors and non-finite output in responses, logs and metrics."""
