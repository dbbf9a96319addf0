"""Starts and stops servers, and runs one plan on both arms of a pair."""
