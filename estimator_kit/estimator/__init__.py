"""Turns a model and its data into Google's Estimator: the specs, the train step, and users' own functions."""
