"""Loads a `Config` from files and `--set`. All its mistakes are reported in one error."""

from pydantic import ValidationError

from estimator_kit.config import importing, yaml_text
from estimator_kit.config.options import as_list
from estimator_kit.config.reading import ConfigSource, Overrides, read_layers
from estimator_kit.errors import UserError, raise_all
from estimator_kit.experiment.config import Config


def load_config(source: ConfigSource, overrides: Overrides = (), name: str = "config") -> Config:
    """Reads and checks a config. `name` is what messages call a source that is a mapping."""
    settings, problems = read_layers(source, overrides, name)
    for name in as_list(settings.get("imports") or []):
        try:
            importing.import_module(str(name))
        except UserError as error:
            problems.append(f"{settings.origin_of(('imports',))}: imports: {error}")
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        for details in error.errors():
            key = ".".join(str(part) for part in details["loc"] if part != "[key]")
            problems.append(f"{settings.origin_of(details['loc'])}: {key}: {details['msg']}")
    raise_all(
        f"The config has {len(problems)} mistakes:" if len(problems) > 1 else "The config has a mistake:", problems
    )
    return config


def config_text(config: Config) -> str:
    """Returns a config as YAML, with all defaults filled in."""
    return yaml_text.dump(config.plain(brief=True))
