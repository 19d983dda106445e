"""Whole images, with or without a class."""
