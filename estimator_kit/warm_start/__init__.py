"""Starts a fresh run from someone else's weights."""
