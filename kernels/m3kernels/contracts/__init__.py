"""The requirements on every implementation of an op, as seeded test cases."""
