"""Opens weights wherever they are. No format that can run code, such as a pickle, is read."""

import collections
import functools
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.checkpoints import OBJECT_GRAPH, variable_names
from estimator_kit.errors import UserError
from estimator_kit.run_dir import modules, tensors
from estimator_kit.run_dir.directory import AVERAGE, RunDir

_TRAINING_STATE = re.compile(
    rf"{tensors.TRAINING_STATE}.*|global_step|save_counter|.*OPTIMIZER_SLOT.*|optimizer/.*|beta\d_power(_\d+)?|"
    r".*\.num_batches_tracked|.*/(Adam(_\d+)?|adam_[mv]|Momentum|RMSProp(_\d+)?|Adagrad)"
)


@dataclass(frozen=True)
class Stored:
    """Named weights, without optimiser slots and the step."""

    place: str
    shapes: dict[str, tuple[int, ...]]
    read: Callable[[str], np.ndarray]
    aliases: dict[str, str] = field(default_factory=dict)
    """Other names by which a variable map may refer to them."""
    is_pytorch: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    """The `config.json` that came with them."""
    studied: dict[str, Any] = field(default_factory=dict)
    """What their model had studied, if the kit trained them."""
    labels: list[str] = field(default_factory=list)
    """Likewise, its classes."""


def open_weights(path: str) -> Stored:
    if path.startswith("hf://"):
        return _safetensors(_download(path, "model.safetensors"), path)
    if path.startswith(("http://", "https://")):
        path = resolve_module(path)
    if RunDir(path).exists():
        return _checkpoint(RunDir(path).choose("best").prefix)
    if path.lower().endswith((".pt", ".pth", ".bin", ".pkl")):
        raise UserError(f"{path} is a pickle, which could run code. Convert it to .safetensors.")
    for candidate in (path, os.path.join(path, "model.safetensors")):
        if candidate.lower().endswith(".safetensors") and files.gfile.exists(candidate):
            return _safetensors(candidate, candidate)
    if modules.is_complete(path):
        return _checkpoint(os.path.join(path, "variables/variables"), os.path.join(path, modules.DESCRIPTION))
    return _checkpoint(_find_prefix(path))


def resolve_module(handle: str) -> str:
    """The folder of any TF-Hub handle."""
    import tensorflow_hub  # slow to import, and seldom needed

    try:
        return tensorflow_hub.resolve(handle)
    except (OSError, ValueError, tf.errors.OpError) as error:
        raise UserError(f"Cannot open the module {handle}: {error}") from None


def _find_prefix(path: str) -> str:
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
    if files.gfile.isdir(path):
        indexes = [name.removesuffix(".index") for name in files.names_in(path) if name.endswith(".index")]
        prefix = tf.train.latest_checkpoint(path) or (os.path.join(path, indexes[0]) if len(indexes) == 1 else path)
    if files.gfile.isdir(prefix) or not (files.gfile.exists(f"{prefix}.index") or files.gfile.exists(prefix)):
        raise UserError(
            f"There are no weights at {path}. Give a checkpoint's prefix or folder, a run directory, a Hub module, "
            "a .safetensors file or hf://owner/name."
        )
    return prefix


def _checkpoint(prefix: str, description: str = "") -> Stored:
    """A weight that the kit has averaged stands for its average, as in the run's own exports."""
    with tensors.opened(prefix) as reader:
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        original = variable_names(reader) if OBJECT_GRAPH in shapes else {}
    keys = {
        key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"): key + tensors.AVERAGE * (key + tensors.AVERAGE in shapes)
        for key in sorted(shapes)
        if dtypes[key] != tf.string and not key.endswith(tensors.AVERAGE)
    }
    keys = {path: key for path, key in keys.items() if not _TRAINING_STATE.fullmatch(path)}
    run = RunDir(os.path.dirname(prefix).removesuffix(f"/{AVERAGE}"))
    described = run.manifest() if run.exists() else {}
    if description and files.gfile.exists(description):
        described = files.read_json(description)
        original |= {keys[f"variables/{number}"]: name for number, name in enumerate(described["variables"])}
    uses = collections.Counter(original.get(key) for key in keys.values())
    names = {
        path: original[key] if original.get(key) and uses[original[key]] == 1 else path for path, key in keys.items()
    }
    key_of = {names[path]: key for path, key in keys.items()}

    def read(name: str) -> np.ndarray:
        with tensors.explaining_damage(prefix):
            return reader.get_tensor(key_of[name])

    aliases = names | {key: name for name, key in key_of.items()}
    facts = {name: value for name, value in described.get("facts", {}).items() if name in ("studied", "labels")}
    return Stored(prefix, {name: tuple(shapes[key]) for name, key in key_of.items()}, read, aliases, **facts)


def _safetensors(path: str, place: str) -> Stored:
    try:
        with tempfile.TemporaryDirectory() as scratch:  # the open file outlives its name
            local = path if files.is_local(path) else os.path.join(scratch, "weights")
            if local != path:
                files.gfile.copy(path, local)
            file = safetensors.safe_open(local, "numpy")
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"Cannot read {place} as safetensors: {error}.") from None
    names = [name for name in file.keys() if not _TRAINING_STATE.fullmatch(name)]  # noqa: SIM118
    settings = companion(place, "config.json")
    return Stored(
        place,
        {name: tuple(file.get_slice(name).get_shape()) for name in names},
        file.get_tensor,
        is_pytorch=(file.metadata() or {}).get("format", "pt") == "pt",
        settings=files.read_json(settings) if settings else {},
    )


def companion(path: str, name: str) -> str | None:
    """The file `name` that comes with the weights at `path`, if there is one."""
    if path.startswith("hf://"):
        return _download(path, name, required=False) or None
    candidate = os.path.join(path if files.gfile.isdir(path) else os.path.dirname(path), name)
    return candidate if files.gfile.exists(candidate) else None


@functools.cache
def _download(handle: str, name: str, required: bool = True) -> str:
    import huggingface_hub  # slow to import, and seldom needed

    repository, _, revision = handle.removeprefix("hf://").partition("@")
    try:
        return huggingface_hub.hf_hub_download(repository, name, revision=revision or None)
    except Exception as error:  # the client raises many kinds, its HTTP library's among them
        if not required and isinstance(error, huggingface_hub.errors.EntryNotFoundError):
            return ""
        raise UserError(f"Cannot download {name} of {handle}: {' '.join(str(error).split())[:300]}") from None
