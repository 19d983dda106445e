"""Where a job runs: devices, strategies, clusters and signals."""
