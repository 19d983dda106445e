"""The `run` verb."""

import logging
import os
import runpy
import sys
from collections.abc import Sequence

import estimator_kit.compat  # noqa: F401  (the point of this verb)
from estimator_kit.errors import UserError
from estimator_kit.report import terminal


def run(script: str | os.PathLike[str], arguments: Sequence[str] = ()) -> None:
    """Runs a TensorFlow 2.15 Estimator program as `python script arguments` would have."""
    path = os.fspath(script)
    if not os.path.exists(path):
        raise UserError(f"The script {path} does not exist.")
    logging.getLogger("tensorflow").setLevel(logging.NOTSET)  # the script decides what it logs
    logging.getLogger("absl").removeFilter(terminal.hide_tensorflow_messages)
    before = sys.argv, sys.path[:]
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    finally:
        sys.argv, sys.path[:] = before
