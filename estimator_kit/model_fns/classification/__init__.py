"""Supervised image classification."""
