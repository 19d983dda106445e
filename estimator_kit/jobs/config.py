"""The `config` verb."""

from typing import Any

from estimator_kit.config import yaml_text
from estimator_kit.config.reading import ConfigSource, Overrides
from estimator_kit.experiment.config import load_config


class Resolved(dict[str, Any]):
    """A config with all defaults filled in. `str` formats it as YAML."""

    def __str__(self) -> str:
        return yaml_text.dump(dict(self)).rstrip()


def resolve_config(config: ConfigSource, overrides: Overrides = ()) -> Resolved:
    """Validates `config`, a file or a mapping, with `overrides` applied, and returns it with all defaults."""
    return Resolved(load_config(config, overrides).plain(brief=True))
