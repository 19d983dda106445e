"""Resolves a config and a run directory into the values and parts that the verbs work with."""
