"""Data classes with text in them, and the tokeniser."""
