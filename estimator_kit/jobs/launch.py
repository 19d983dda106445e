"""The verb `launch`."""

import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from estimator_kit.config import user_flags
from estimator_kit.config.reading import Overrides, as_overrides, read_layers
from estimator_kit.errors import UserError
from estimator_kit.experiment.config import load_config
from estimator_kit.experiment.experiment import resolve
from estimator_kit.jobs.train import run_dir
from estimator_kit.pretrained.sources import open_weights
from estimator_kit.report.terminal import console
from estimator_kit.run_dir.directory import Folder, RunDir
from estimator_kit.runtime.local_cluster import OPEN_PORTS_ADVICE, run_cluster
from estimator_kit.runtime.signals import Signals

_DOWNLOADS = ("hf://", "http://", "https://")
_READ_THROUGHOUT = ("--config", "--model_dir", "data.root")


def launch(
    config: str | os.PathLike[str],
    model_dir: Folder | None = None,
    overrides: Overrides = (),
    *,
    workers: int = 2,
    evaluator: bool = False,
    fresh: bool = False,
    open_ports: bool = False,
) -> dict[str, Any]:
    """Trains on a cluster of local processes: `workers` trainers, the first of them the chief.

    There is an evaluator task if asked for, or if the config's evaluation is external. The tasks share a private
    network with only loopback. With `open_ports` they use the machine's, where their ports have no authentication.
    """
    if workers < 2:
        raise UserError(f"--workers {workers}: a cluster needs at least 2. For one, use train.")
    config, overrides = os.fspath(config), as_overrides(overrides)
    settings = read_layers(config, overrides)[0]
    evaluation = settings.get("evaluation")
    roles = ["chief", *["worker"] * (workers - 1)]
    if evaluator or (isinstance(evaluation, dict) and evaluation.get("mode") == "external"):
        roles.append("evaluator")
    command = [sys.executable, "-m", "estimator_kit", "train", "--json", "--config", config]
    command += [f"--set={override}" for override in overrides]
    command += ["--model_dir", os.fspath(model_dir)] if model_dir else []
    command += ["--fresh"] if fresh else []
    command += user_flags.given

    with Signals("Run the same command again to resume.").handled():
        if not open_ports:
            _refuse_remote_storage({"--config": config, "--model_dir": os.fspath(model_dir or ""), **settings})
            _download(config, overrides, run_dir(config, model_dir), fresh)
        output = run_cluster(command, roles, open_ports, lambda line: console.print(line, soft_wrap=True))
    return json.loads(output)


def _refuse_remote_storage(settings: dict[str, Any]) -> None:
    """Refuses a URL that the tasks would have to reach themselves."""
    for key, url in _urls(settings):
        if key in _READ_THROUGHOUT or not url.startswith(_DOWNLOADS):
            raise UserError(
                f"{key}: the tasks cannot reach {url} from their private network. Use a local path. {OPEN_PORTS_ADVICE}"
            )


def _urls(value: Any, *path: str) -> Iterator[tuple[str, str]]:
    """(dotted key, URL) for each remote location in nested settings."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _urls(item, *path, str(key))
    elif isinstance(value, str) and re.match(r"(?!file:)\w+://", value):
        yield ".".join(path), value


def _download(source: str, overrides: Overrides, run: RunDir, fresh: bool) -> None:
    """Opens what a trainer opens at its start, so that the tasks find every download in its cache."""
    config = load_config(source, overrides)
    resolve(config, run, fresh)  # prepares the data, reads the vocabulary and loads a frozen module
    warm_start = config.checkpoint.warm_start
    if warm_start and (fresh or not run.checkpoints.steps()):
        for each in warm_start.all():
            if each.checkpoint_path.startswith(_DOWNLOADS):
                open_weights(each.checkpoint_path)
