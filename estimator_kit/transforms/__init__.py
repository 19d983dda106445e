"""Transforms: functions from an example and a seed to an example."""
