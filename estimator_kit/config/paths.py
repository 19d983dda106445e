"""Paths in saved settings: hides their folders in files that get shared, and updates them when a project moves."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

_PATH = re.compile(r"(?!hf://)(/|\w+://)[^/]")


def map_text(function: Callable[[str], Any], value: Any) -> Any:
    """Applies a function to every string value in nested lists and mappings."""
    if isinstance(value, dict):
        return {key: map_text(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def without_folders(settings: Any) -> Any:
    """Shortens every absolute path and URL in `settings` to its last part, since folders can identify the user."""

    def cut(text: str) -> str:
        return PurePath(text.partition("?")[0]).name if _PATH.match(text) or text.startswith("file://") else text

    return map_text(cut, settings)


def without_local_folders(text: str) -> str:
    """Shortens each absolute path in free text to its last part, if its top folder exists on this machine."""

    def cut(match: re.Match[str]) -> str:
        return "" if os.path.isdir(f"/{match[1]}") else match[0]

    return re.sub(r"(?<![^\s(\[])/([^/\s]+)/([^/\n]*[^/\s]/)*", cut, text)


@dataclass(frozen=True)
class Relocation:
    """Where a run and its working directory were when its config was saved, and where the run is now."""

    old_run: str | None
    old_working_directory: str
    run: str

    def candidates(self, path: str) -> list[str]:
        """Returns where a saved path may be now, most likely first: relative to the moved run, or unchanged."""
        if not os.path.isabs(path):
            return [path]
        paths = [path]
        if self.old_run and os.path.isabs(self.old_run) and os.path.isabs(self.run):
            paths.insert(0, os.path.normpath(os.path.join(self.run, os.path.relpath(path, self.old_run))))
        if PurePath(path).is_relative_to(self.old_working_directory):
            roots = [os.getcwd(), *([] if self.old_run else map(str, PurePath(self.run).parents))]
            paths += [str(PurePath(root, os.path.relpath(path, self.old_working_directory))) for root in roots]
        return paths

    def follow(self, settings: Any) -> Any:
        """Returns `settings` with each path, `file.py:name` included, replaced by its first candidate that exists."""

        def relocated(text: str) -> str:
            choices = self.candidates(text)
            return next((each for each in choices if os.path.exists(re.sub(r"(?<=\.py):\w+$", "", each))), text)

        return map_text(relocated, settings)
