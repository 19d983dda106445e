"""Opens weights in any supported location and format. Formats that can run code, such as pickle, are refused."""

import collections
import contextlib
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
from estimator_kit.compat.paths import literal
from estimator_kit.config import yaml_text
from estimator_kit.errors import UserError
from estimator_kit.run_dir import modules, tensors
from estimator_kit.run_dir.directory import AVERAGED, RunDir

_TRAINING_STATE = re.compile(
    rf"{tensors.TRAINING_STATE}.*|global_step|save_counter|.*OPTIMIZER_SLOT.*|optimizer/.*|beta\d_power(_\d+)?|"
    r".*\.num_batches_tracked|.*/(Adam(_\d+)?|adam_[mv]|Momentum|RMSProp(_\d+)?|Adagrad)"
)
_LAYOUT_OF_FORMAT = {"pt": "pytorch", "tf": "tensorflow", "flax": "tensorflow"}


@dataclass(frozen=True)
class StoredWeights:
    """Named weights, without optimiser slots and the step."""

    place: str
    """Their path or handle, for messages."""
    shapes: dict[str, tuple[int, ...]]
    read: Callable[[str], np.ndarray]
    aliases: dict[str, str] = field(default_factory=dict)
    """Other names by which a variable map may refer to them."""
    layout: str | None = "tensorflow"
    """How kernels are stored: `tensorflow`, `pytorch`, or None if the file does not say."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The `config.json` that came with them."""
    studied: dict[str, Any] = field(default_factory=dict)
    """If the kit trained them: what their model derived from its data, such as a vocabulary."""
    labels: list[str] = field(default_factory=list)
    """If the kit trained them: the class names."""
    encoder: dict[str, Any] = field(default_factory=dict)
    """If the kit trained them: the `model.encoder` section."""


def open_weights(path: str) -> StoredWeights:
    """Opens a checkpoint, a run's best checkpoint, a Hub module, a `.safetensors` file or `hf://owner/name`."""
    if path.startswith("hf://"):
        return _safetensors(_download(path, "model.safetensors"), path)
    if path.startswith(("http://", "https://")):
        path = resolve_module(path)
    if RunDir(path).exists():
        return _checkpoint(RunDir(path).choose("best").prefix)
    if path.lower().endswith((".pt", ".pth", ".bin", ".pkl")):
        raise UserError(f"{path} is a pickle, which could run code. Convert it to .safetensors.")
    for candidate in (path, os.path.join(path, "model.safetensors")):
        if candidate.lower().endswith(".safetensors") and files.exists(candidate):
            return _safetensors(candidate, candidate)
    if modules.is_complete(path):
        return _checkpoint(os.path.join(path, "variables/variables"), os.path.join(path, modules.DESCRIPTION))
    return _checkpoint(_find_prefix(path))


def resolve_module(handle: str) -> str:
    """Returns the local folder of a TF-Hub handle, downloading it if needed."""
    import tensorflow_hub  # slow to import, and seldom needed

    try:
        return tensorflow_hub.resolve(handle)
    except (OSError, ValueError, tf.errors.OpError) as error:
        raise UserError(f"Cannot open the module {handle}: {error}") from None


def _find_prefix(path: str) -> str:
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
    if files.is_folder(path):
        indexes = [name.removesuffix(".index") for name in files.names_in(path) if name.endswith(".index")]
        only = os.path.join(path, indexes[0]) if len(indexes) == 1 else path
        prefix = tf.train.latest_checkpoint(literal(path)) or only
    if files.is_folder(prefix) or not (files.exists(f"{prefix}.index") or files.exists(prefix)):
        raise UserError(
            f"There are no weights at {path}. Give a checkpoint's prefix or folder, a run directory, a Hub module, "
            "a .safetensors file or hf://owner/name."
        )
    return prefix


def _checkpoint(prefix: str, description: str = "") -> StoredWeights:
    """Opens a TensorFlow checkpoint. Where a weight has a moving average, that is read, as in the run's exports."""
    with tensors.opened(prefix) as reader:
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        original = variable_names(reader) if OBJECT_GRAPH in shapes else {}
    keys = {}
    for key in sorted(shapes):
        path, average = key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), key + tensors.MOVING_AVERAGE
        if not (dtypes[key] == tf.string or key.endswith(tensors.MOVING_AVERAGE) or _TRAINING_STATE.fullmatch(path)):
            keys[path] = average if average in shapes else key
    run = RunDir(os.path.dirname(prefix).removesuffix(f"/{AVERAGED}"))
    described = run.manifest() if run.exists() else {}
    if description and files.exists(description):
        described = files.read_json(description)
        original |= {keys[f"variables/{index}"]: name for index, name in enumerate(described["variables"])}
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
    named_shapes = {name: tuple(shapes[key]) for name, key in key_of.items()}
    return StoredWeights(prefix, named_shapes, read, aliases, encoder=_encoder_section(run, described), **facts)


def _encoder_section(run: RunDir, described: dict[str, Any]) -> dict[str, Any]:
    """Returns `model.encoder` from an export's description, or else from a run's saved config."""
    config, saved = described.get("config", {}), run / "config.yaml"
    if not config and described and files.exists(saved):
        config = yaml_text.parse(files.read_text(saved).encode(), saved, [])
    for key in ("model", "encoder"):
        config = config.get(key) if isinstance(config, dict) else None
    return config if isinstance(config, dict) else {}


def _safetensors(path: str, place: str) -> StoredWeights:
    try:
        with tempfile.TemporaryDirectory() as scratch:  # the open file outlives its name
            local = path if files.is_local(path) else os.path.join(scratch, "weights")
            if local != path:
                files.gfile.copy(path, local)
            file = safetensors.safe_open(local, "numpy")
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"Cannot read {place} as safetensors: {error}.") from None
    names = [name for name in file.keys() if not _TRAINING_STATE.fullmatch(name)]  # noqa: SIM118
    return StoredWeights(
        place,
        {name: tuple(file.get_slice(name).get_shape()) for name in names},
        file.get_tensor,
        layout=_LAYOUT_OF_FORMAT.get((file.metadata() or {}).get("format", "")),
        settings=companion_json(place, "config.json"),
    )


def companion(path: str, name: str) -> str | None:
    """Returns the path of the file `name` that is stored with the weights at `path`, or None."""
    if path.startswith("hf://"):
        return _download(path, name, required=False) or None
    candidate = os.path.join(path if files.is_folder(path) else os.path.dirname(path), name)
    return candidate if files.exists(candidate) else None


def companion_json(path: str, name: str) -> dict[str, Any]:
    """Returns the content of a JSON `companion`, or {} if there is none."""
    local = companion(path, name)
    return files.read_json(local) if local else {}


@functools.cache
def _download(handle: str, name: str, required: bool = True) -> str:
    """Downloads a file from Hugging Face and returns its path; "" if it is not `required` and does not exist."""
    import huggingface_hub  # slow to import, and seldom needed

    repository, _, revision = handle.removeprefix("hf://").partition("@")
    try:
        return huggingface_hub.hf_hub_download(repository, name, revision=revision or None)
    except Exception as error:  # the client raises many kinds, its HTTP library's among them
        if not required and _is_absent(repository, revision or "main", name, error):
            return ""
        advice = "" if required else " The weights may depend on that file: run once online, or give a local folder."
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"Cannot download {name} of {handle}: {reason}{advice}") from None


def _is_absent(repository: str, revision: str, name: str, error: Exception) -> bool:
    """Whether a download failed because the file does not exist, according to the Hub or to its local cache."""
    import huggingface_hub as hub

    def marker() -> Any:  # the client keeps one of its own only if the answer has a header that mirrors leave out
        return hub.cached_assets_path("estimator_kit", repository, revision) / f"{name}.absent"

    statuses = [getattr(getattr(each, "response", None), "status_code", 0) for each in (error, error.__cause__)]
    if isinstance(error, hub.errors.EntryNotFoundError) and 404 in statuses:
        with contextlib.suppress(OSError):  # the cache may be read-only
            marker().touch()
        return True
    if not isinstance(error, hub.errors.LocalEntryNotFoundError):
        return False
    if hub.try_to_load_from_cache(repository, name, revision=revision) is hub._CACHED_NO_EXIST:
        return True
    with contextlib.suppress(hub.errors.CachedRepoTreeNotFoundError):  # a download of the whole repository leaves it
        return name not in [each.path for each in hub.get_cached_repo_tree(repository, revision=revision)]
    with contextlib.suppress(OSError):
        return marker().exists()
    return False
