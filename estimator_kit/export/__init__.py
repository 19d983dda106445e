"""Turns checkpoints into modules, and predicts with either."""
