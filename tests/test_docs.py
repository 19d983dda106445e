"""The guides' code runs, and the reference lists what the code has."""

import re
import shlex

import pytest

from estimator_kit import cli, registry
from estimator_kit.config.schema import Config
from estimator_kit.options import Options
from tests.support import ROOT, finish, start

BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("guide", ["adding-a-model", "adding-a-data-class", "existing-estimator-code"])
def test_guide(guide, tmp_path):
    """A block whose first line is `# NAME.py` or `# NAME.yaml` is that file; shell blocks are run."""
    commands = []
    for language, code in BLOCK.findall((ROOT / f"docs/{guide}.md").read_text()):
        if named := re.match(r"# (\S+\.(py|yaml))\n", code):
            (tmp_path / named[1]).write_text(code)
        elif language == "sh":
            commands += [shlex.split(line, comments=True) for line in code.splitlines()]
    assert commands
    for program, *arguments in commands:
        assert program == "estimator-kit"
        finish(start(*arguments, cwd=tmp_path))


def option_names(section):
    for name, field in section.model_fields.items():
        yield name
        for kind in getattr(field.annotation, "__args__", [field.annotation]):
            if isinstance(kind, type) and issubclass(kind, Options):
                yield from option_names(kind)


def test_every_verb_class_and_key_is_documented():
    text = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    classes = [each for kind in registry.KINDS for each in registry.registered(kind).values()]
    classes = [each for each in classes if each.__module__.startswith(("estimator_kit", "pydantic"))]
    words = {
        *cli._VERBS,
        *(each.class_name for each in classes),
        *(name for each in [Config, *classes] for name in option_names(each)),
    }
    assert not {word for word in words if not re.search(rf"\b{word}\b", text)}
