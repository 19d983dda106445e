"""The docs' commands and code run, their YAML fits the schema, and their links lead somewhere."""

import re
import runpy
import shlex
import subprocess
import sys

import jsonschema
import pytest

import estimator_kit as kit
from estimator_kit import cli
from estimator_kit.config import yaml_text
from estimator_kit.inputs import generated
from estimator_kit.inputs.images.image_table import shapes_with_table
from estimator_kit.inputs.lidar.generated import streets
from estimator_kit.inputs.masks.generated import seismic
from estimator_kit.inputs.text.generated import captioned_shapes, spans
from tests.support import ROOT, finish, start

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
NAMED = re.compile(r"# (\S+\.(py|yaml))\n")
FOLDERS = {
    "my_folder": seismic,
    "my_pictures": generated.shapes,
    "my_table": shapes_with_table,
    "my_spans": spans,
    "my_captions": captioned_shapes,
    "my_kitti": streets,
}
BRIEF = ["train_steps=2", "batch_size=2", "evaluation.every_steps=2"]
SMALL = {
    "resnetunet.yaml": ["model.encoder={width: 4, units: [1, 1]}"],
    "pillars.yaml": ["model.grid=32", "model.cylinder_grid=16"],
    "span_classifier.yaml": ["checkpoint.warm_start=null"],
    "align.yaml": ["checkpoint.warm_start=null"],
    "zero_shot.yaml": ["train_steps=0"],
}
"""By the name that the docs give a config."""


def blocks(page, *languages):
    return [(language, code) for language, code in BLOCK.findall(page.read_text()) if language in languages]


def commands(code):
    return [shlex.split(line.removesuffix("&"), comments=True) for line in code.splitlines()]


@pytest.mark.parametrize("page", [page for page in PAGES if NAMED.search(page.read_text())], ids=lambda page: page.stem)
def test_a_guide_with_files_of_its_own(page, tmp_path):
    """A block whose first line is `# NAME.py` or `# NAME.yaml` is that file."""
    for _, code in blocks(page, "python", "yaml"):
        (tmp_path / NAMED.match(code)[1]).write_text(code)
    lines = [line for _, code in blocks(page, "sh") for line in commands(code)]
    assert lines
    for program, *arguments in lines:
        if program == "python":
            subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
        else:
            assert program == "estimator-kit"
            finish(start(*arguments, cwd=tmp_path))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "estimator-kit init" in str(blocks(page, "sh"))],
    ids=lambda page: page.stem,
)
def test_a_page_that_starts_from_a_shipped_config(page, tmp_path, monkeypatch):
    """Its folders are generated, and its training is cut short. Installing is left to `.ci/run`."""
    monkeypatch.chdir(tmp_path)
    for folder, draw in FOLDERS.items():
        if folder in page.read_text():
            (tmp_path / folder).symlink_to(generated.generated_folder(draw, 16))
    for language, code in blocks(page, "sh", "python"):
        if language == "python":
            exec(code, {})
        for program, *arguments in commands(code) if language == "sh" else ():
            if program == "estimator-kit":
                settings = [*BRIEF, *SMALL.get(arguments[2], [])] if arguments[0] == "train" else []
                assert cli.main([*arguments, *(f"--set={each}" for each in settings)]) == 0
    assert list(tmp_path.glob("runs/*/report.html"))


def test_yaml_without_a_name_fits_the_schema():
    validator = jsonschema.Draft7Validator(kit.schema())
    for page in PAGES:
        for _, code in blocks(page, "yaml"):
            if not NAMED.match(code):
                validator.validate(yaml_text.parse(code.encode(), page.name, []))


def test_every_link_has_its_file_and_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}, page.name


def test_every_verb_is_documented():
    table = (ROOT / "docs/configuration.md").read_text()
    assert not [verb for verb in cli._VERBS if f"\n| `{verb} " not in table]


def test_the_api_page_is_up_to_date():
    written = runpy.run_path(str(ROOT / "docs/make_api_page.py"))["page"]()
    assert written == (ROOT / "docs/api.md").read_text(), "run python docs/make_api_page.py"
