"""Optimisers, learning-rate schedules and the update that applies them."""
