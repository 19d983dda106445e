"""The `schema` verb."""

import json
import logging
from collections.abc import Sequence
from typing import Any

from estimator_kit import files, registry
from estimator_kit.config import importing, reference
from estimator_kit.config.json_schema import json_schema
from estimator_kit.config.options import absolute, as_list
from estimator_kit.config.reading import ConfigSource, read_layers
from estimator_kit.errors import UserError
from estimator_kit.experiment.config import Config
from estimator_kit.run_dir.directory import Folder

log = logging.getLogger(__name__)
_OPENINGS = (
    b'{\n"$schema": "http://json-schema.org/draft-07/schema#",\n"title": "An estimator_kit config"',
    b"# Reference\n\nEvery key and class, written by `estimator-kit schema",
)
"""The first bytes of the two files that this verb writes. It replaces no file that starts differently."""


class Schema(dict[str, Any]):
    """A JSON Schema. `str` formats it with one line for each property and definition."""

    def __str__(self) -> str:
        def lines(mapping: dict[str, Any], deeper: tuple[str, ...] = ()) -> str:
            texts = {key: lines(value) if key in deeper else json.dumps(value) for key, value in mapping.items()}
            return "{\n" + ",\n".join(f"{json.dumps(key)}: {text}" for key, text in texts.items()) + "\n}"

        return lines(self, ("properties", "definitions"))


def schema(config: ConfigSource | None = None, *, imports: Sequence[str] = (), output: Folder | None = None) -> Schema:
    """Builds the JSON Schema of configs.

    Args:
        config: A config whose `imports` register more classes.
        imports: Modules or `.py` files that register more classes.
        output: A file to write. One that ends in `.md` gets the reference page instead of JSON.

    Returns:
        The schema.
    """
    importing.import_all([*imports, *(as_list(read_layers(config)[0].get("imports") or []) if config else ())])
    result = Schema(json_schema(Config, {kind: registry.registered(kind) for kind in registry.KINDS}))
    if output:
        path = absolute(output)
        if files.exists(path) and (files.is_folder(path) or not files.read_bytes(path, 200).startswith(_OPENINGS)):
            raise UserError(f"--output: {path} exists, and is no schema or reference of the kit's. Choose another.")
        files.write(path, reference.markdown(result, registry.KINDS) if path.lower().endswith(".md") else f"{result}\n")
        log.info("Wrote %s", path)
    return result
