"""Cross-scoring: an arm decodes several requests at once, and the baseline scores the same tokens."""
