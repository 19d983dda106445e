"""`init`, `list` and `schema`."""

import json
import subprocess
import sys
from unittest import mock

import jsonschema
import pytest

import estimator_kit as kit
from estimator_kit import cli
from estimator_kit.config import yaml_text
from tests.support import CONFIGS, ROOT, TOY, TOYS, finish, start

SHIPPED = sorted(str(path.relative_to(CONFIGS).with_suffix("")) for path in CONFIGS.rglob("*.yaml"))


@pytest.mark.parametrize("kept", ["configs/estimator_kit.schema.json", "docs/reference.md"])
def test_the_generated_files_are_current(kept, tmp_path):
    """If not: estimator-kit schema --output FILE"""
    finish(start("schema", "--output", tmp_path / kept))
    assert (tmp_path / kept).read_text() == (ROOT / kept).read_text()


def test_each_shipped_config_fits_the_schema_and_init_writes_the_same_config(tmp_path):
    for name in SHIPPED:
        original, written = CONFIGS / f"{name}.yaml", tmp_path / f"{name}.yaml"
        kit.init(name, output=written.parent)
        assert kit.config(written) == kit.config(original)
        for path in (original, written):
            pointer = path.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
            validator = jsonschema.Draft7Validator(json.loads((path.parent / pointer).read_text()))
            validator.validate(yaml_text.parse(path.read_bytes(), name, []))
    with pytest.raises(kit.UserError, match="exists already"):
        kit.init("align", output=tmp_path)


@pytest.mark.parametrize(
    "mistake",
    [{"batch_size": 0}, {"model": {"class": "Line", "dropuot": 0}}, {"optimizer": "Adan"}, {"update": {"freeze": 3}}],
)
def test_the_schema_knows_a_users_classes_and_finds_mistakes(mistake):
    validator = jsonschema.Draft7Validator(kit.schema(imports=[TOYS]))
    assert validator.is_valid(TOY) and validator.is_valid(kit.config(TOY)) and not validator.is_valid(TOY | mistake)


def test_the_schema_has_docstrings_defaults_and_short_forms():
    schema = kit.schema()
    assert schema["properties"]["batch_size"] == {
        "anyOf": [{"type": "integer", "exclusiveMinimum": 0}, {"type": "null"}],
        "default": 32,
        "description": mock.ANY,
    }
    assert "replicas" in schema["properties"]["batch_size"]["description"]
    validator = jsonschema.Draft7Validator(schema)
    assert validator.is_valid({"update": {"l2": 0.1, "freeze": "encoder"}, "hooks": ["a:b"], "optimizer": None})
    assert not validator.is_valid({"checkpoint": {"warm_start": {"also": {"layout": "jax"}}}})


def test_the_config_package_imports_nothing_above_it():
    code = (
        "import sys; from estimator_kit.config import importing, json_schema, reading, reference; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert not {"tensorflow", "estimator_kit.registry", "estimator_kit.files"} & set(loaded.split())


def test_list_shows_options_with_their_defaults(capsys):
    assert cli.main(["list", "line", "--imports", TOYS]) == 0
    assert "Line (model)\n    norm: true or false = true\n    dropout: number = 0.2" in capsys.readouterr().out
    assert cli.main(["list", "Cosin"]) == 2 and "'Cosine'" in capsys.readouterr().err
