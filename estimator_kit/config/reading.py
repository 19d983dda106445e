"""Reads and merges YAML files, remembering the file and line of every key. It never loads TensorFlow."""

import enum
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from estimator_kit.config.layered import Layered
from estimator_kit.config.yaml_text import MAX_BYTES, dump, parse
from estimator_kit.errors import UserError

Overrides = Iterable[str] | Mapping[str, Any]
"""`key=value` strings with dotted keys and YAML values, or a mapping from dotted keys to values."""
ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
MAX_FILES = 64


def read_layers(source: ConfigSource, overrides: Overrides = (), name: str = "config") -> tuple[Layered, list[str]]:
    """Reads a config, and merges the files that it extends and the overrides.

    Args:
        source: A YAML file, or a mapping.
        overrides: Applied last, in order.
        name: What messages call a `source` that is a mapping.

    Returns:
        The merged settings, not yet validated, and messages for problems such as repeated keys.
    """
    problems: list[str] = []
    if isinstance(source, Mapping):
        settings = parse(dump(_plain(source)).encode(), name, problems, lines=False)
        layers = _with_bases(settings, "", [], problems)
    else:
        layers = _read_file(os.fspath(source), [], problems)
    merged = Layered(layers[-1].origin)
    for rank, layer in enumerate(layers):
        merged = _merge(merged, layer, rank)
    for rank, (key, value, origin) in enumerate(_parse_overrides(overrides, problems), len(layers)):
        merged = _set(merged, key.split("."), value, origin, rank)
    return merged, problems


def as_overrides(overrides: Overrides) -> list[str]:
    """Returns `overrides` as a list of `key=value` strings."""
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else list(overrides)
    return [f"{key}={dump(_plain(value), one_line=True)}" for key, value in overrides.items()]


def _read_file(path: str, including: list[str], problems: list[str]) -> list[Layered]:
    if os.path.realpath(path) in map(os.path.realpath, including):
        raise UserError(f"extends: these files extend each other in a circle: {' -> '.join([*including, path])}.")
    settings = parse(_read_bytes(path, including), path, problems)
    if not isinstance(settings, Layered):
        raise UserError(f"{path}: expected keys and values, such as 'batch_size: 16'.")
    return _with_bases(settings, os.path.dirname(path), [*including, path], problems)


def _read_bytes(path: str, including: list[str]) -> bytes:
    if "://" in path:
        from estimator_kit import files

        return files.read_bytes(path, MAX_BYTES + 1)
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        reason = f", which {including[-1]} extends" if including else ""
        raise UserError(f"Cannot read the config {path}{reason}: {error.strerror}.") from None


def _with_bases(settings: Layered, folder: str, including: list[str], problems: list[str]) -> list[Layered]:
    """Returns the layers of the files that `settings` extends, followed by `settings`."""
    bases = settings.pop("extends", None) or []
    layers: list[Layered] = []
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, str):
            raise UserError(f"{settings.origins['extends']}: extends: expected a file name, got {base!r}.")
        layers += _read_file(os.path.join(folder, base), including, problems) if len(including) < MAX_FILES else []
        if len(layers) >= MAX_FILES or len(including) >= MAX_FILES:
            raise UserError(f"{settings.origins['extends']}: extends: a config may draw on at most {MAX_FILES} files.")
    return [*layers, settings]


def _parse_overrides(overrides: Overrides, problems: list[str]) -> list[tuple[str, Any, str]]:
    parsed = []
    for text in as_overrides(overrides):
        key, equals, value = text.partition("=")
        if not equals or not re.fullmatch(r"[^.]+(\.[^.]+)*", key.strip()):
            raise UserError(f"--set {text}: expected key=value, such as --set learning_rate.base=1e-3.")
        origin = f"--set {text}"
        parsed.append((key.strip(), parse(value.encode(errors="replace"), origin, problems, lines=False), origin))
    return parsed


def _merge(base: Any, override: Any, rank: int) -> Any:
    """Mappings merge key by key, unless they name different classes; anything else is replaced."""
    if not isinstance(override, Layered):
        return override
    if isinstance(base, str) and "class" not in override:
        base = _naming_class(base, override.origin)
    if not isinstance(base, Layered) or ("class" in base and override.get("class", base["class"]) != base["class"]):
        base = Layered(override.origin)
    merged = base.copy()
    for key, value in override.items():
        merged.put(key, _merge(base.get(key), value, rank), override.origins[key], rank)
    return merged


def _set(settings: Any, path: list[str], value: Any, origin: str, rank: int) -> Any:
    """Returns `settings` with `value` merged in at `path`."""
    if not path:
        return _merge(settings, value, rank)
    key, rest = path[0], path[1:]
    if isinstance(settings, list):
        if not key.isdecimal() or int(key) >= len(settings):
            raise UserError(f"{origin}: '{key}' is not an index in a list of {len(settings)}, counted from 0.")
        index = int(key)
        return [*settings[:index], _set(settings[index], rest, value, origin, rank), *settings[index + 1 :]]
    if key == "class" and not rest:
        return _merge(settings, _naming_class(value, origin), rank)
    merged = _merge(settings, Layered(origin), rank)
    key_origin = merged.origins.get(key, origin) if rest else origin
    merged.put(key, _set(merged.get(key), rest, value, origin, rank), key_origin, rank)
    return merged


def _naming_class(name: Any, origin: str) -> Layered:
    """Returns the mapping `{class: name}`."""
    mapping = Layered(origin)
    mapping.put("class", name, origin)
    return mapping


def _plain(value: Any) -> Any:
    """Converts a Python value to the types that YAML has."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, enum.Enum):
        return value.value
    if type(value) not in (bool, int, float, str, type(None)):
        raise UserError(f"A config holds numbers, text, lists and mappings, not {value!r}.")
    return value
