"""The command line: flags in, one call of the verb's Python function, a result out."""

import argparse
import contextlib
import dataclasses
import gc
import json
import logging
import math
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

import estimator_kit
from estimator_kit.errors import KitError

_FLAGS: dict[str, dict[str, Any]] = {
    "config": {"metavar": "FILE", "help": "a YAML config"},
    "model_dir": {"metavar": "DIR", "help": "the run directory"},
    "checkpoint": {"metavar": "WHICH", "help": "best (the default), latest, average or a step"},
    "output": {"metavar": "PATH", "help": "where to write"},
    "set": {
        "dest": "overrides",
        "action": "append",
        "metavar": "KEY=VALUE",
        "help": "change a key of the config; repeatable",
    },
    "fresh": {"action": "store_true", "help": "move the old run aside and start again"},
    "dry_run": {"action": "store_true", "help": "two steps, an evaluation and an export in a scratch folder"},
    "profile": {"action": "store_true", "help": "trace a few steps and list the top ops"},
    "split": {"metavar": "NAME", "help": "the split to score (default: evaluation.split)"},
    "watch": {"action": "store_true", "help": "score every scheduled checkpoint until training is done"},
    "timeout": {"type": float, "metavar": "SECONDS", "help": "give up after waiting this long for the trainer"},
    "checkpoints": {"nargs": "+", "action": "extend", "metavar": "STEP", "help": "the checkpoints to use"},
    "input": {"metavar": "PATH", "help": "a file, a folder or a glob to predict for"},
    "module": {"action": "append", "metavar": "DIR", "help": "an exported module to use instead of a run; repeatable"},
    "gate": {"action": "append", "metavar": "DIR", "help": "an EmptyMask run or module that blanks masks; repeatable"},
    "weights": {
        "nargs": "?",
        "metavar": "WEIGHTS",
        "help": "a checkpoint, run, module, .safetensors file or hf://owner/name",
    },
    "batches": {"metavar": "FILE.png", "help": "draw training examples after augmentation"},
    "workers": {"type": int, "metavar": "N", "help": "the number of trainers, the chief included (default: 2)"},
    "evaluator": {"action": "store_true", "help": "add an evaluator task"},
    "open_ports": {"action": "store_true", "help": "use the machine's network: whoever reaches a port can run code"},
    "script": {"metavar": "SCRIPT.py", "help": "the program"},
    "arguments": {"nargs": argparse.REMAINDER, "metavar": "ARGS", "help": "its arguments"},
    "name": {"nargs": "?", "metavar": "NAME", "help": "which one; without it, all are listed"},
    "imports": {
        "nargs": "+",
        "action": "extend",
        "metavar": "MODULE",
        "help": "modules or .py files that register your own classes",
    },
    "last": {"type": int, "metavar": "N", "help": "use the newest N checkpoints"},
}
_PRINTED = ("config", "inspect", "list", "schema")
"""The verbs whose result is their output, unless that goes to a file."""
_POSITIONAL = ("name", "weights", "script", "arguments")
_VERBS = {  # * marks a required flag, + one that may be repeated
    "init": ("write a shipped config out to edit", "name output"),
    "train": ("train, evaluate and export; run again to resume", "config* model_dir set fresh dry_run profile"),
    "evaluate": ("score one checkpoint, or follow a run", "model_dir* checkpoint set split watch timeout"),
    "export": ("write a TF-Hub module", "model_dir* checkpoint output set"),
    "average": ("average checkpoints of a run", "model_dir* checkpoints last"),
    "predict": (
        "predict for new files; several models are averaged",
        "model_dir+ checkpoint+ module gate input* output* set imports",
    ),
    "inspect": ("list variables, try a warm start, or draw training batches", "weights config batches set"),
    "analyze": ("search a segmenter's threshold and minimum area", "model_dir* checkpoint set"),
    "convert": ("write a config's data as TFRecord shards", "config* output* set"),
    "launch": ("train on a cluster of local processes", "config* workers evaluator model_dir set fresh open_ports"),
    "run": ("run a TensorFlow 2.15 Estimator program unchanged", "script arguments"),
    "config": ("check a config and print it resolved", "config* set"),
    "list": ("show the registered classes, or one kind or class, with their options", "name config imports"),
    "schema": ("write the JSON Schema of configs, or to a .md file, their reference", "config imports output"),
}


class _Once(argparse.Action):
    """Stores a flag's value, and refuses a second one, which would silently replace the first."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if hasattr(namespace, self.dest):
            parser.error(f"{option_string} is given twice, but takes one value here.")
        setattr(namespace, self.dest, values)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="estimator-kit", description="Trains models from one YAML file, on tf.estimator."
    )
    parser.add_argument("--version", action="version", version=estimator_kit.__version__)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for verb, (purpose, flags) in _VERBS.items():
        own = verbs.add_parser(
            verb, help=purpose, description=purpose, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        for flag in flags.split():
            name = flag.rstrip("*+")
            if name in _POSITIONAL:
                own.add_argument(name, **_FLAGS[name])
            else:
                action: dict[str, Any] = {"action": "append" if flag.endswith("+") else _Once}
                own.add_argument(f"--{name}", required=flag.endswith("*"), **action | _FLAGS[name])
        own.add_argument("--json", action="store_true", help="print the result as one JSON object")
        own.add_argument("--verbose", action="store_true", help="show TensorFlow's own messages")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    flags = vars(_parser().parse_args(arguments))
    verb, as_json = flags.pop("verb"), flags.pop("json", False)
    if flags.pop("verbose", False):
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
        logging.getLogger("tensorflow").setLevel(logging.INFO)
    try:
        if "config" in flags:  # a syntax error need not wait for TensorFlow to load
            from estimator_kit.config.reading import read_layers

            read_layers(flags["config"], flags.get("overrides", ()))
        with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext():
            result = _load(verb)(**flags)
    except KitError as error:
        with contextlib.suppress(OSError):  # the terminal may be gone
            print(error, file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if as_json:
        print(json.dumps(_json_ready(result)))
    elif verb in _PRINTED and "output" not in flags:
        print(result)
    return 0


def _load(verb: str) -> Any:
    """Importing TensorFlow makes many lasting objects, which the garbage collector would scan again and again."""
    gc.disable()
    try:
        return getattr(estimator_kit, verb)
    finally:
        gc.freeze()
        gc.enable()


def _json_ready(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _json_ready(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def run() -> None:
    try:
        status = main()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os._exit(128 + signal.SIGPIPE)
    gc.freeze()  # or the exit spends seconds collecting TensorFlow's graphs
    sys.exit(status)
