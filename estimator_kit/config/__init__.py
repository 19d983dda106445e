"""YAML in, checked and frozen settings out."""
