"""`python -m estimator_kit`."""

from estimator_kit.cli import run

run()
