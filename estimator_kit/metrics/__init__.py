"""Metrics: NumPy accumulators that see every example once, on the host."""
