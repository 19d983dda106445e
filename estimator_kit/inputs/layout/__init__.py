"""Finds out how the files below a data root are arranged, and which of them go unused."""
