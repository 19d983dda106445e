"""The `init` verb."""

import itertools
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import yaml

import estimator_kit
from estimator_kit import files
from estimator_kit.config.options import absolute, given_only
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.experiment.config import load_config
from estimator_kit.run_dir.directory import Folder

log = logging.getLogger(__name__)
SHIPPED = Path(estimator_kit.__file__).with_name("shipped")
SCHEMA = "estimator_kit.schema.json"


@dataclass(frozen=True)
class Initialized:
    config: str


def init(name: str | None = None, *, output: Folder | None = None) -> Initialized:
    """Writes a shipped config as a single file to edit, with the JSON Schema next to it.

    Args:
        name: The shipped config, such as "resnetunet".
        output: A YAML file or a folder; by default the working directory.

    Returns:
        The path of the new file, as `config`.
    """
    shipped = {str(path.relative_to(SHIPPED).with_suffix("")): path for path in sorted(SHIPPED.rglob("*.yaml"))}
    if not name:
        raise UserError(f"Name one of the shipped configs: {listing(shipped, len(shipped))}.")
    if not (source := shipped.get(name.removesuffix(".yaml"))):
        raise UserError(f"No shipped config is called '{name}'. {suggest(name, shipped)}")
    target = absolute(output or ".")
    target = target if target.lower().endswith((".yaml", ".yml")) else os.path.join(target, source.name)
    if files.exists(target):
        raise UserError(f"{target} exists already. Remove it, or choose another --output.")
    files.write(target, f"# yaml-language-server: $schema={SCHEMA}\n{_standalone(source)}".encode())
    if not files.exists(schema_path := os.path.join(os.path.dirname(target), SCHEMA)):
        files.write(schema_path, (SHIPPED / SCHEMA).read_bytes())
    log.info("Wrote %s. Train it with: estimator-kit train --config %s", target, os.path.relpath(target))
    return Initialized(target)


def _standalone(source: Path) -> str:
    """Returns a config's text without its schema line, and with the files that it extends merged in."""
    lines = source.read_text().splitlines(keepends=True)[1:]
    if not any(line.startswith("extends:") for line in lines):
        return "".join(lines)
    comments = itertools.takewhile(lambda line: line.startswith("#"), lines)
    config = load_config(source)
    text = yaml.safe_dump(given_only(config, config.plain(brief=True)), sort_keys=False, default_flow_style=None)
    return "".join(comments) + text.replace(os.path.join(os.getcwd(), ""), "")  # paths stay relative
