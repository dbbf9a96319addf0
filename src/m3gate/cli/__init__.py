"""The commands of `m3gate`, one module for each."""
