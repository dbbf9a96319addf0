"""Benchmarks an implementation against the peer libraries and the hardware floor (the roofline time)."""
