"""The run directory: checkpoints, evaluation records, the lock, and recovery after a kill."""
