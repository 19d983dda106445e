"""`config`."""

from typing import Any

from estimator_kit.config.loading import load_config
from estimator_kit.config.reading import ConfigSource, Overrides


def resolve_config(config: ConfigSource, overrides: Overrides = ()) -> dict[str, Any]:
    """Checks a config, and returns it resolved, with every default."""
    return load_config(config, overrides).plain(brief=True)
