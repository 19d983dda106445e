"""The command line's absl flags, a user's own flags, and the verbosity."""

import subprocess
import sys

import pytest

from estimator_kit import cli
from estimator_kit.jobs import launch
from tests.support import ROOT, TOY, config_file, finish, start

HOOK = """
import tensorflow as tf
from absl import flags, logging

flags.DEFINE_integer("answer", 1, "")
flags.DEFINE_string("word", "default", "")
flags.DEFINE_string("model_dir", None, "", required=True)

def hook():
    logging.warning("flags: %s %s %s", flags.FLAGS.answer, flags.FLAGS.word, flags.FLAGS.model_dir)
    logging.info("chatter")
    return tf.estimator.SessionRunHook()
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)


def test_a_users_flags_are_parsed_from_a_flagfile_and_for_a_saved_config(tmp_path, run):
    (tmp_path / "mine.py").write_text(HOOK)
    config = config_file(tmp_path, TOY | {"hooks": [f"{tmp_path}/mine.py:hook"], "train_steps": 2})
    (tmp_path / "flags").write_text(f"--config={config}\n--answer=42\n--verbosity=-1\n")
    _, err = finish(start("train", f"--flagfile={tmp_path}/flags", "--model_dir", run))
    assert err == f"flags: 42 default {run}\n"
    assert "Done at step 2" in (run / "train.log").read_text()
    assert "Step 2" in finish(start("evaluate", "--model_dir", run, "--answer", 7))[1]


def test_an_unknown_flag_is_refused_before_training(tmp_path, run, capsys):
    assert cli.main(["train", f"--config={config_file(tmp_path)}", f"--model_dir={run}", "--frehs"]) == 2
    assert "--frehs" in capsys.readouterr().err and not run.exists()


@pytest.mark.parametrize("flag", ["--flagfile=/no/such/file", "--verbosity=loud"])
def test_a_bad_absl_flag_is_a_usage_error(flag):
    finish(start("list", flag), status=2)


def test_launch_passes_flags_on(tmp_path, monkeypatch):
    (tmp_path / "passed.py").write_text("from absl import flags\nflags.DEFINE_integer('passed_on', 0, '')")
    commands = []
    monkeypatch.setattr(launch, "run_cluster", lambda command, *rest: commands.append(command) or "{}")
    config = config_file(tmp_path, TOY | {"imports": [*TOY["imports"], f"{tmp_path}/passed.py"]})
    assert cli.main(["launch", f"--config={config}", "--open_ports", "--passed_on=3"]) == 0
    assert commands[0][-2:] == ["--passed_on=3", "--verbosity=0"]


def test_run_leaves_all_arguments_to_the_script(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\nfrom absl import flags\nflags.DEFINE_string('model_dir', '', '')\n"
        "print(flags.FLAGS.is_parsed(), *sys.argv[1:])"
    )
    arguments = ["--model_dir=a", "--verbosity", "loud", "--flagfile=none", "--ver", "--help"]
    assert finish(start("run", tmp_path / "script.py", *arguments))[0].split() == ["False", *arguments]


def test_a_syntax_error_needs_no_tensorflow(tmp_path):
    (tmp_path / "bad.yaml").write_text("a: [")
    call = f"cli.main(['train', '--config={tmp_path}/bad.yaml', '--mine=1'])"
    done = python(f"import sys; from estimator_kit import cli; print({call}, 'tensorflow' in sys.modules)")
    assert done.stdout == "2 False\n"


def test_in_python_flags_have_their_defaults_and_a_handler_silences_the_kit(tmp_path, run):
    (tmp_path / "mine.py").write_text(HOOK.replace(", required=True", ""))
    config = TOY | {"hooks": [f"{tmp_path}/mine.py:hook"], "train_steps": 2}
    done = python(
        "import logging, estimator_kit; logging.getLogger('estimator_kit').addHandler(logging.NullHandler())\n"
        f"estimator_kit.train({config!r}, '{run}')"
    )
    assert "flags: 1 default None" in done.stderr and "Done" not in done.stderr
    assert "Done at step 2" in (run / "train.log").read_text()


def test_flags_of_code_that_the_caller_imported_keep_their_defaults():
    program = (
        "from absl import flags; import estimator_kit as kit; note = flags.DEFINE_string('note', 'plain', '');"
        "kit.config({'model': 'Supervised', 'data': {'class': 'ImageFolders', 'generate': 8}, 'train_steps': 1});"
        "print(note.value)"
    )
    assert python(program).stdout == "plain\n"


def test_in_python_progress_still_shows_after_an_export(run):
    config = TOY | {"train_steps": 2, "export": {"checkpoint": "best"}}
    assert "Done at step 2" in python(f"import estimator_kit; estimator_kit.train({config!r}, '{run}')").stderr
