"""Scores checkpoints, in the trainer or in an evaluator job."""
