"""Processes, locks, digests, credentials, logging and errors."""
