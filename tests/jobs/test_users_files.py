"""No verb replaces or deletes a file that the kit did not write, and none shares where the user's files are."""

import json
import os
import shutil

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit import cli
from estimator_kit.compat import tf
from estimator_kit.run_dir import modules
from tests.support import TINY_UNET, TOYS, finish, save, snapshot, start, train, write_pairs


def mine(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("mine")
    return {root / name: b"mine" for name in names}


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    root = write_pairs(tmp_path_factory.mktemp("private_user") / "data", 12)
    return root, train(root.parent / "run", f"data.root={root}", "export.checkpoint=best", base=TINY_UNET)


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize(
    "name",
    ["run.json", "train.log", "checkpoint", "model.ckpt-7.data-00000-of-00001", "evals/5.json", "export/hub/5/a"],
)
def test_training_refuses_a_folder_whose_files_it_could_replace(run, name, fresh):
    before = (
        mine(run, name) | {run / "run.json": b'{"format": 1, "tool": "other"}'} if "ckpt" in name else mine(run, name)
    )
    for path, content in before.items():
        path.write_bytes(content)
    with pytest.raises(kit.UserError, match="no run directory of the kit's"):
        train(run, fresh=fresh)
    assert snapshot(run) == before


def test_a_run_leaves_files_that_lie_among_its_own(run):
    kept = mine(
        run, "details/10/notes.txt", "average/results.xlsx", "eval/score.py", "plugins/p.py", "model.ckpt-7.meta"
    )
    train(run, "train_steps=10")
    kept |= mine(run, "model.ckpt-3.data-00000-of-00001", ".partial-notes", "export/hub/readme.txt")
    os.utime(run / ".partial-notes", (0, 0))
    mine(run, "model.ckpt-15.data-00000-of-00001")
    train(run, "checkpoint.keep=2")
    assert (run / "set_aside/attempt-1/model.ckpt-15.data-00000-of-00001").read_text() == "mine"
    for _ in range(2):
        kit.average(run)
        kit.export(run, "average")
    assert kept.items() <= snapshot(run).items()
    del kept[run / "model.ckpt-3.data-00000-of-00001"]  # it goes with the old run
    train(run, "train_steps=1", fresh=True)
    assert kept.items() <= snapshot(run).items()


@pytest.mark.parametrize(("output", "written"), [("out", "out/3.png"), ("out.csv", "out.csv")])
def test_predict_replaces_only_its_own_unedited_output(segmenter, tmp_path, output, written):
    root, result = segmenter

    def predict(threshold):
        settings = [f"model.threshold={threshold}"]
        kit.predict(module=result.export, input=root / "images", output=tmp_path / output, overrides=settings)
        return (tmp_path / written).read_bytes()

    assert predict(0) != predict(1)
    before = mine(tmp_path, written) and snapshot(tmp_path)
    with pytest.raises(kit.UserError, match=f"would replace .*{written}"):
        predict(0)
    assert snapshot(tmp_path) == before


def test_predict_writes_the_rest_and_lists_every_bad_file(segmenter, tmp_path, capsys):
    images = shutil.copytree(segmenter[0] / "images", tmp_path / "images")
    for name in ("0.png", "5.png"):
        (images / name).write_text("no image")
    flags = ["--module", segmenter[1].export, "--input", images, "--output", tmp_path / "out.csv"]
    assert cli.main(["predict", *map(str, flags)]) == 2
    err, rows = capsys.readouterr().err, (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert "2 of 12 examples" in err and "0.png" in err and "5.png" in err
    assert {row.split(",")[0] for row in rows} == set(map(str, range(12))) - {"0", "5"}


def test_export_replaces_its_own_module_and_no_other(segmenter, tmp_path):
    for _ in range(2):
        kit.export(segmenter[1].model_dir, output=tmp_path / "reused")
    mine(tmp_path, "site/assets/labels.txt")
    for folder in ("reused", "other"):
        tf.saved_model.save(tf.train.Checkpoint(w=tf.Variable(42.0)), str(tmp_path / folder))
    before = snapshot(tmp_path)
    for folder in ("reused", "other", "site"):
        with pytest.raises(kit.UserError, match="did not write"):
            kit.export(segmenter[1].model_dir, output=tmp_path / folder)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.json", lambda path: kit.schema(output=path)),
        ("a.md", lambda path: kit.schema(output=path)),
        ("a.png", lambda path: kit.inspect(config=TINY_UNET, batches=path)),
    ],
)
def test_schema_and_inspect_replace_only_their_own(tmp_path, name, write):
    write(tmp_path / name), write(tmp_path / name)
    mine(tmp_path, name)
    with pytest.raises(kit.UserError, match="kit"):
        write(tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


def test_exports_and_the_report_name_no_folder(segmenter, tmp_path):
    root, source = segmenter
    settings = [f"checkpoint.warm_start.checkpoint_path={source.model_dir}", f"data.root={root}", f"imports=[{TOYS}]"]
    train(tmp_path, *settings, f"data.masks={root}/masks", "export.checkpoint=best", base=TINY_UNET)
    shared = snapshot(tmp_path / "export") | {"report": (tmp_path / "report.html").read_bytes()}
    for folder in ("private_user", os.path.dirname(TOYS), str(tmp_path)):
        assert not [name for name, content in shared.items() if folder.encode() in content]


@pytest.mark.parametrize(
    "planted",
    [
        lambda path: {"imports": [path]},
        lambda path: {"hooks": [f"{path}:f"]},
        lambda path: {"data": {"class": "InputFn", "train": f"{path}:f"}},
        lambda path: {"model": {"class": "ModelFn", "function": f"{path}:f"}},
    ],
)
def test_a_module_runs_no_code_that_it_names(segmenter, tmp_path, planted):
    module = shutil.copytree(segmenter[1].export, tmp_path / "module")
    (module / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef f(): ...")
    described = modules.description(str(module))
    described["config"] |= planted(str(module / "code.py"))
    (module / modules.DESCRIPTION).write_text(json.dumps(described))
    save(tmp_path / "a.png", np.zeros((8, 8), np.uint8))
    status = cli.main(["predict", f"--module={module}", f"--input={tmp_path}/a.png", f"--output={tmp_path}/a.csv"])
    assert status == (0 if planted("").keys() & {"imports", "hooks"} else 2) and not (tmp_path / "ran").exists()


def test_a_module_of_the_users_class_takes_its_code_from_the_command(tmp_path, run):
    code = tmp_path / "mine.py"
    code.write_text(
        "import estimator_kit as kit\nfrom estimator_kit.model_fns.segmentation.segmenter import ResnetUnet\n"
        "@kit.register\nclass OwnUnet(ResnetUnet): ...\n"
    )
    model = TINY_UNET["model"] | {"class": "OwnUnet"}
    module = train(run, "export.checkpoint=best", base=TINY_UNET | {"imports": [code], "model": model}).export
    code = code.rename(tmp_path / "moved.py")
    save(tmp_path / "a.png", np.zeros((8, 8), np.uint8))
    command = ["predict", "--module", module, "--input", tmp_path / "a.png", "--output", tmp_path / "a.csv"]
    assert "from mine.py" in finish(start(*command), 2)[1]
    finish(start(*command, "--imports", code))
    assert (tmp_path / "a.csv").read_text().startswith("id,rle_mask\na,")
