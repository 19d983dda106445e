import contextlib
import http.server
import io
import json
import os
import re
import signal
import socket
import sys
import tarfile
import threading
import time
import zlib

import numpy as np
import psutil
import pytest
import safetensors.numpy

import estimator_kit as kit
from estimator_kit.errors import KitError, UserError
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.runtime.local_cluster import run_cluster
from tests.runtime.clusters import OPEN_PORTS
from tests.support import at, config_file, finish, start, train, wait_for, weights

private = pytest.mark.skipif(OPEN_PORTS, reason="this system forbids a private network")
NETWORK_FLAGS = ["--open_ports"] if OPEN_PORTS else []
WITHOUT_PRIVILEGE = """
from estimator_kit.runtime import private_network
real = private_network._unshare
def unshare(flags):
    if not flags & {needed}:
        raise PermissionError(1, "Operation not permitted")
    real(flags)
private_network._unshare = unshare
"""


def python(code, roles=("chief",), open_ports=False):
    return run_cluster([sys.executable, "-c", code], list(roles), open_ports, print)


def run_at_start(code, folder, monkeypatch):
    """Makes every new Python process run `code` first."""
    (folder / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@private
@pytest.mark.parametrize("in_user_namespace", [False, True])
def test_tasks_have_only_their_own_loopback_and_stay_the_same_user(tmp_path, monkeypatch, in_user_namespace):
    if in_user_namespace:
        run_at_start(WITHOUT_PRIVILEGE.format(needed=0x10000000), tmp_path, monkeypatch)
    with socket.create_server(("127.0.0.1", 0)) as outside:
        found = python(f"""
import json, os, socket
reached = socket.socket().connect_ex({outside.getsockname()}) == 0
own = socket.create_server(("127.0.0.1", 0))
socket.create_connection(own.getsockname())
open({str(tmp_path / "file")!r}, "w")
print(json.dumps([reached, os.getuid(), os.getgid()]))""")
    assert json.loads(found) == [False, os.getuid(), os.getgid()]
    assert (tmp_path / "file").stat().st_uid == os.getuid()


def test_without_namespaces_only_the_flag_starts_tasks(tmp_path, run, monkeypatch):
    run_at_start(WITHOUT_PRIVILEGE.format(needed=0), tmp_path, monkeypatch)
    with pytest.raises(UserError, match=r"does not allow a private network.*--open_ports"):
        kit.launch(config_file(tmp_path), run)
    assert not run.exists()
    assert python("print('ran')", open_ports=True) == "ran\n"


def test_a_failed_task_stops_the_others():
    code = "import os, time; exit(3) if '\"type\": \"worker\"' in os.environ['TF_CONFIG'] else time.sleep(600)"
    with pytest.raises(KitError, match="'worker 0' ended with status 3"):
        python(code, ["chief", "worker"], OPEN_PORTS)


@pytest.mark.parametrize("key", ["--model_dir", "data.root", "checkpoint.warm_start.checkpoint_path"])
def test_remote_storage_is_refused_with_the_flag_named(tmp_path, run, key):
    model_dir, overrides = ("ram://far", []) if key == "--model_dir" else (run, [f"{key}=ram://far"])
    with pytest.raises(UserError, match=f"{key}: .* ram://far .*--open_ports"):
        kit.launch(config_file(tmp_path), model_dir, overrides)


@pytest.mark.parametrize(
    "number",
    [signal.SIGKILL, *(pytest.param(each, marks=pytest.mark.exhaustive) for each in (signal.SIGHUP, signal.SIGTERM))],
)
def test_tasks_save_and_end_with_launch(tmp_path, run, number):
    settings = ["train_steps=100000", "checkpoint.save_steps=100000", "evaluation.at_start=true", at(0, pause=0.02)]
    flags = [f"--set={each}" for each in settings] + NETWORK_FLAGS
    launch = start("launch", "--config", config_file(tmp_path), "--model_dir", run, *flags)
    wait_for((run / "evals/0.json").exists, launch)
    family = psutil.Process(launch.pid).children(recursive=True)
    try:
        tf_config = json.loads(next(each for each in family if "train" in each.cmdline()).environ()["TF_CONFIG"])
        for (address,) in tf_config["cluster"].values():
            with socket.socket() as client:
                assert (client.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0) == OPEN_PORTS
        time.sleep(3)
        launch.send_signal(number)
        deadline = time.monotonic() + 60
        while any(map(is_running, family)):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    finally:
        for each in filter(is_running, family):
            each.kill()
    assert launch.wait(60) in (-number, 128 + number) and RunDir(run).checkpoints.steps()[-1] > 0


@pytest.fixture
def served(tmp_path, monkeypatch):
    """(files by name, URL) of a local server that also answers as the Hugging Face Hub."""
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(re.search(r"([^/?]*)(\?.*)?$", self.path)[1], b"")
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{zlib.crc32(content)}"')
            self.send_header("Content-Length", str(len(content)))
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        caches = {"HF_HOME": tmp_path / "hf", "HF_HUB_CACHE": tmp_path / "hf/hub", "TFHUB_CACHE_DIR": tmp_path / "hub"}
        for name, value in {"HF_ENDPOINT": url, "HF_HUB_OFFLINE": 0, "no_proxy": "127.0.0.1", **caches}.items():
            monkeypatch.setenv(name, str(value))
        yield files, url
        server.shutdown()


def test_warm_starts_are_downloaded_and_reach_the_workers(tmp_path, run, served):
    files, url = served
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(train(tmp_path / "source", "train_steps=5", "export.checkpoint=best").export, ".")
    files["module.tar.gz"] = archive.getvalue()
    files["model.safetensors"] = safetensors.numpy.save({"head/bias": np.float32([7])})
    sources = {
        "checkpoint_path": f"{url}/module.tar.gz",
        "var_init": "body",
        "also": {"checkpoint_path": "hf://owner/name", "var_init": "head/bias", "layout": "tensorflow"},
    }
    flags = [f"--set=checkpoint.warm_start={json.dumps(sources)}", "--set=train_steps=2", *NETWORK_FLAGS]
    finish(start("launch", "--config", config_file(tmp_path), "--model_dir", run, *flags))
    assert weights(run, 0)["head/bias"] == 7
    np.testing.assert_array_equal(weights(run, 0)["body/kernel"], weights(tmp_path / "source")["body/kernel"])


@private
@pytest.mark.exhaustive
def test_a_vocabulary_is_downloaded_before_the_network_is_cut(tmp_path, run, served):
    served[0]["vocab.txt"] = b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nzebra\n"
    config = {
        "model": {"class": "SpanClassifier", "bert": {"layers": 1, "width": 8, "vocabulary": "hf://owner/name"}},
        "data": {"class": "Spans", "generate": 20},
        "batch_size": 4,
        "train_steps": 2,
        "export": {"checkpoint": "none"},
    }
    finish(start("launch", "--config", config_file(tmp_path, config), "--model_dir", run))
    assert "zebra" in RunDir(run).manifest()["facts"]["studied"]["vocabulary"]
