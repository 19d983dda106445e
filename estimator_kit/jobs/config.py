"""`config`."""

from typing import Any

from estimator_kit.config import yaml_text
from estimator_kit.config.reading import ConfigSource, Overrides
from estimator_kit.experiment.loading import load_config


class Resolved(dict[str, Any]):
    """A config with every default. It prints as YAML."""

    def __str__(self) -> str:
        return yaml_text.dump(dict(self)).rstrip()


def resolve_config(config: ConfigSource, overrides: Overrides = ()) -> Resolved:
    """Checks a config, and returns it resolved."""
    return Resolved(load_config(config, overrides).plain(brief=True))
