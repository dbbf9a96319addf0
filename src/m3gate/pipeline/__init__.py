"""The table of stages, and the keys, scheduling and jobs that derive from it."""
