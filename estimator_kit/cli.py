"""The command line: parses the flags, calls the verb's Python function and prints the result."""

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

from absl import flags
from absl import logging as absl_logging
from absl.flags import argparse_flags

import estimator_kit
from estimator_kit.errors import KitError, UserError

Flag = dict[str, Any]
"""A flag's `name`, and the keyword arguments of `add_argument`."""


class _Once(argparse.Action):
    """Stores a flag's value. A second value is an error, since it would silently replace the first."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if hasattr(namespace, self.dest):
            parser.error(f"{option_string} is given twice, but takes one value here.")
        setattr(namespace, self.dest, values)


class _VerbParser(argparse_flags.ArgumentParser):
    """Parses one verb's flags. One that is not given is left out, so that the function's default applies."""

    def __init__(self, **options: Any) -> None:
        epilog = None if options["inherited_absl_flags"] is None else _ABSL_HELP
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, epilog=epilog, **options)


def _flag(name: str, metavar: str, help: str, **options: Any) -> Flag:
    return {"name": name, "metavar": metavar, "help": help, "action": _Once} | options


def _switch(name: str, help: str) -> Flag:
    return {"name": name, "help": help, "action": "store_true"}


_REQUIRED, _REPEATED, _LIST = {"required": True}, {"action": "append"}, {"nargs": "+", "action": "extend"}
_CONFIG = _flag("--config", "FILE", "a YAML config")
_MODEL_DIR = _flag("--model_dir", "DIR", "the run directory")
_CHECKPOINT = _flag("--checkpoint", "WHICH", "best (the default), latest, average or a step")
_OUTPUT = _flag("--output", "PATH", "where to write")
_SET = _flag("--set", "KEY=VALUE", "change a key of the config; repeatable", dest="overrides") | _REPEATED
_IMPORTS = _flag("--imports", "MODULE", "modules or .py files that register your own classes") | _LIST
_NAME = _flag("name", "NAME", "which one; without it, all are listed", nargs="?")
_FRESH = _switch("--fresh", "move the old run aside and start again")
_DRY_RUN = _switch("--dry_run", "two steps, an evaluation and an export in a scratch folder")
_PROFILE = _switch("--profile", "trace a few steps and list the top ops")
_SPLIT = _flag("--split", "NAME", "the split to score (default: evaluation.split)")
_LABELLED = _flag("--input", "PATH", "new labelled data to score, instead of a split")
_WATCH = _switch("--watch", "score every scheduled checkpoint until training is done")
_TIMEOUT = _flag("--timeout", "SECONDS", "give up after waiting this long for the trainer", type=float)
_CHECKPOINTS = _flag("--checkpoints", "STEP", "the checkpoints to use") | _LIST
_LAST = _flag("--last", "N", "use the newest N checkpoints", type=int)
_INPUT = _flag("--input", "PATH", "a file, a folder or a glob to predict for") | _REQUIRED
_MODULE = _flag("--module", "DIR", "an exported module to use instead of a run; repeatable") | _REPEATED
_GATE = _flag("--gate", "DIR", "an EmptyMask run or module that blanks masks; repeatable") | _REPEATED
_WEIGHTS = _flag("weights", "WEIGHTS", "a checkpoint, run, module, .safetensors file or hf://owner/name", nargs="?")
_BATCHES = _flag("--batches", "FILE.png", "draw training examples after augmentation")
_WORKERS = _flag("--workers", "N", "the number of trainers, the chief included (default: 2)", type=int)
_EVALUATOR = _switch("--evaluator", "add an evaluator task")
_OPEN_PORTS = _switch("--open_ports", "use the machine's network: whoever reaches a port can run code")
_SCRIPT = _flag("script", "SCRIPT.py", "the program")
_ARGUMENTS = _flag("arguments", "ARGS", "its arguments", nargs=argparse.REMAINDER)
_JSON = _switch("--json", "print the result as one JSON object")
_VERBOSE = _switch("--verbose", "show TensorFlow's own messages")

_VERBS: dict[str, tuple[str, list[Flag]]] = {
    "init": ("write a shipped config out to edit", [_NAME, _OUTPUT]),
    "train": (
        "train, evaluate and export; run again to resume",
        [_CONFIG | _REQUIRED, _MODEL_DIR, _SET, _FRESH, _DRY_RUN, _PROFILE],
    ),
    "evaluate": (
        "score one checkpoint, or follow a run",
        [_MODEL_DIR | _REQUIRED, _CHECKPOINT, _SET, _SPLIT, _LABELLED, _WATCH, _TIMEOUT],
    ),
    "export": ("write a TF-Hub module", [_MODEL_DIR | _REQUIRED, _CHECKPOINT, _OUTPUT, _SET]),
    "average": ("average checkpoints of a run", [_MODEL_DIR | _REQUIRED, _CHECKPOINTS, _LAST]),
    "predict": (
        "predict for new files; several models are averaged",
        [_MODEL_DIR | _REPEATED, _CHECKPOINT | _REPEATED, _MODULE, _GATE, _INPUT, _OUTPUT | _REQUIRED, _SET, _IMPORTS],
    ),
    "inspect": ("check the data, list variables and try a warm start", [_WEIGHTS, _CONFIG, _BATCHES, _SET]),
    "analyze": ("search a segmenter's threshold and minimum area", [_MODEL_DIR | _REQUIRED, _CHECKPOINT, _SET]),
    "convert": ("write a config's data as TFRecord shards", [_CONFIG | _REQUIRED, _OUTPUT | _REQUIRED, _SET]),
    "launch": (
        "train on a cluster of local processes",
        [_CONFIG | _REQUIRED, _WORKERS, _EVALUATOR, _MODEL_DIR, _SET, _FRESH, _OPEN_PORTS],
    ),
    "run": ("run a TensorFlow 2.15 Estimator program unchanged", [_SCRIPT, _ARGUMENTS]),
    "config": ("check a config and print it resolved", [_CONFIG | _REQUIRED, _SET]),
    "list": ("show the registered classes, or one kind or class, with their options", [_NAME, _CONFIG, _IMPORTS]),
    "schema": ("write the JSON Schema of configs, or to a .md file, their reference", [_CONFIG, _IMPORTS, _OUTPUT]),
}
"""Each verb's help line and flags. The flags become the keyword arguments of the function `estimator_kit.VERB`."""
_PRINTED = ("config", "inspect", "list", "schema")
"""The verbs that print their result, unless it goes to `--output`."""
_ABSL_HELP = (
    "--flagfile=FILE reads more flags from a file. --verbosity=N shows debug messages at 1, progress at 0 (the "
    "default), and only warnings at -1. The absl flags that your imported code defines are accepted too."
)


def _parser() -> argparse.ArgumentParser:
    inherited = flags.FlagValues()  # not FLAGS itself, where a user's flag may have the name of one of the kit's
    inherited["verbosity"] = flags.FLAGS[absl_logging.VERBOSITY.name]
    description = "Trains models from one YAML file, on tf.estimator."
    parser = argparse.ArgumentParser("estimator-kit", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=estimator_kit.__version__)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB", parser_class=_VerbParser)
    for verb, (summary, verb_flags) in _VERBS.items():
        absl_flags = None if verb == "run" else inherited  # `run` leaves --flagfile and --verbosity to its script
        subparser = verbs.add_parser(verb, help=summary, description=summary, inherited_absl_flags=absl_flags)
        for flag in map(dict, [*verb_flags, _JSON, _VERBOSE]):
            subparser.add_argument(flag.pop("name"), **flag)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command.

    Args:
        arguments: The verb and its flags; by default `sys.argv[1:]`.

    Returns:
        The exit status.
    """
    parser = _parser()
    try:
        namespace, unknown = parser.parse_known_args(arguments)
    except flags.Error as error:  # an unreadable --flagfile, or a --verbosity that is no number
        parser.error(str(error))
    options = vars(namespace)
    verb, as_json = options.pop("verb"), options.pop("json", False)
    if verb == "run" and unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}. The script's flags go after its name.")
    if options.pop("verbose", False):
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
        logging.getLogger("tensorflow").setLevel(logging.INFO)
    try:
        with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext():
            result = _load(verb)(**options) if verb == "run" else _call(verb, options, unknown)
    except KitError as error:
        with contextlib.suppress(OSError):  # the terminal may be gone
            if error.result is not None:
                print(json.dumps(_json_ready(error.result)) if as_json else error.result, flush=True)
            print(error, file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if as_json:
        print(json.dumps(_json_ready(result)))
    elif verb in _PRINTED and "output" not in options:
        print(str(result).encode(errors="backslashreplace").decode())  # a file name may not be UTF-8
    return 0


def _call(verb: str, options: dict[str, Any], unknown: list[str]) -> Any:
    """Calls a verb's function, once the user's own absl flags have claimed the `unknown` arguments."""
    from estimator_kit.config import reading, user_flags  # these imports would slow `--help` down
    from estimator_kit.report import terminal

    # Read before TensorFlow loads, so that a syntax error shows at once.
    settings, _ = reading.read_layers(options.get("config", {}), options.get("overrides", ()))
    terminal.show_absl_messages()
    with user_flags.command_line(unknown, options):
        function = _load(verb)
        if unknown:
            _import_user_code(options, settings)
        return function(**options)


def _import_user_code(options: dict[str, Any], settings: dict[str, Any]) -> None:
    """Imports the code that a command names, which parses its flags. Raises if any argument is left over."""
    from estimator_kit.config import importing, user_flags
    from estimator_kit.config.options import as_list
    from estimator_kit.experiment.config import load_config
    from estimator_kit.experiment.experiment import saved_settings
    from estimator_kit.run_dir.directory import RunDir

    problem = ""
    try:
        importing.import_all([*options.get("imports", ()), *as_list(settings.get("imports") or [])])
        if "config" in options:
            load_config(options["config"], options.get("overrides", ()))
        else:
            for run in map(RunDir, as_list(options.get("model_dir", []))):
                if run.exists():
                    load_config(saved_settings(run), options.get("overrides", ()))
    except UserError as error:  # it may be why a flag is undefined; otherwise the verb reports it
        problem = f"\n{error}"
    if user_flags.unparsed:
        raise UserError(
            f"unrecognized or invalid arguments: {' '.join(user_flags.unparsed)}. A verb takes the flags in its "
            f"--help, and the absl flags of the code that the config imports.{problem}"
        )


def _load(verb: str) -> Any:
    """Imports a verb's function with garbage collection paused, which makes importing TensorFlow faster."""
    gc.disable()
    try:
        return getattr(estimator_kit, verb)
    finally:
        gc.freeze()
        gc.enable()


def _json_ready(value: Any) -> Any:
    """Converts dataclasses to dicts, and NaN and infinity to None."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _json_ready(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def run() -> None:
    """The entry point of `estimator-kit`: runs `main` and exits with its status."""
    try:
        status = main()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os._exit(128 + signal.SIGPIPE)
    gc.freeze()  # or the exit spends seconds collecting TensorFlow's graphs
    sys.exit(status)
