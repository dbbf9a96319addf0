"""The gate's config: its schema, and reading it."""
