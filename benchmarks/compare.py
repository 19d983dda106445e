"""Runs the kit and its peers in turn, and prints medians and ratios.

benchmarks/peers/install PEERS
python benchmarks/compare.py --data DATA --peers PEERS

DATA holds nuclei/stage1_train, pets, cifar10, span-wnut17, span-biomed, emoji-captions and kitti.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent.absolute()
CONFIGS = HERE.parent / "configs"
KIT = [sys.executable, "-m", "estimator_kit"]


def every(steps, epochs):
    return [f"train_steps={steps * epochs}", f"evaluation.every_steps={steps}", f"checkpoint.save_steps={steps}"]


WHOLE_JOBS = {  # config, folder, score, settings; each is evaluated after every epoch
    "unet": ("resnetunet_nuclei", "nuclei/stage1_train", "mean_iou", every(27, 10)),
    "rotation": ("rotation", "cifar10", "accuracy", every(313, 3)),
    "spans": ("span_classifier", "span-wnut17", "accuracy", every(62, 4)),
    "align": ("align", "emoji-captions", "image_to_text_recall_at_10", [*every(11, 20), "evaluation.batch_size=256"]),
}
IMAGENET = "checkpoint.warm_start.checkpoint_path=hf://timm/resnet18.a1_in1k"
QUALITY_JOBS = {  # the kit's recipe; then PyTorch's
    "unet": ("quick_nuclei", ("resnetunet_nuclei", "nuclei/stage1_train", "mean_iou", [*every(100, 1), IMAGENET])),
    "pets": ("quick_pets", ("resnetunet_pets", "pets", "class_mean_iou", every(300, 1))),
}
SCORED_JOBS = [  # config, folder, score; each as it is shipped
    ("span_classifier", "span-wnut17", "accuracy"),
    ("span_classifier", "span-biomed", "accuracy"),
    ("align", "emoji-captions", "image_to_text_recall_at_10"),
    ("quick_nuclei", "nuclei/stage1_train", "mean_iou"),
    ("quick_pets", "pets", "class_mean_iou"),
]
PEERS = {
    "plain Estimator": ("estimator", "estimator.py"),
    "Keras 3": ("keras", "keras_fit.py"),
    "PyTorch": ("pytorch", "pytorch.py"),
    "PyTorch, compiled": ("pytorch", "pytorch.py", "--compile"),
}


def timed(command, status=0, **environment):
    """The command's last line of JSON, with its `seconds`, peak `gigabytes` and when it `began`."""
    with tempfile.TemporaryFile() as errors:
        began, settings = time.time(), os.environ | environment
        process = subprocess.Popen([*map(str, command)], env=settings, stdout=subprocess.PIPE, stderr=errors, text=True)
        lines = [line for line in process.stdout if line.startswith('{"')]
        _, ended, usage = os.wait4(process.pid, 0)
        measured = {"seconds": time.time() - began, "gigabytes": usage.ru_maxrss / 2**20, "began": began}
        if os.waitstatus_to_exitcode(ended) != status:
            errors.seek(0)
            sys.exit(f"{errors.read().decode()[-3000:]}\nThis failed: {' '.join(map(str, command))}")
    return (json.loads(lines[-1]) if lines else {}) | measured


def inside(function, *arguments):
    return timed([sys.executable, HERE / "kit_side.py", function, json.dumps(arguments, default=str)])


def with_start(result):
    return result | {"start": result["first_step_at"] - result["began"]} if "first_step_at" in result else result


def kit_job(config, settings, score="loss", trace=False, folder=None):
    with tempfile.TemporaryDirectory() as scratch:
        hook = {"function": f"{HERE}/kit_side.py:Stopwatch", "arguments": {"output": f"{scratch}/t", "trace": trace}}
        flags = [f"--set={each}" for each in [*settings, f"hooks={json.dumps([hook])}"]]
        run = ["--config", CONFIGS / f"{config}.yaml", "--model_dir", folder or f"{scratch}/run"]
        result = timed([*KIT, "train", "--json", *run, *flags])
        return with_start(result | json.loads(Path(scratch, "t").read_text()) | {"score": result["metrics"].get(score)})


def peer_job(flags, peer, job):
    environment, script, *more = PEERS[peer]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "job.json").write_text(json.dumps(job | {"folder": scratch}))
        command = [flags.peers / environment / "bin/python", HERE / "peers" / script, f"{scratch}/job.json", *more]
        return with_start(timed(command, TORCHINDUCTOR_CACHE_DIR=scratch))


def in_turn(flags, title, sides, columns, ratio_of="seconds"):
    """A compiled run that takes half again as long as the plain one cannot be the peer, and is not repeated."""
    results = {name: [] for name in sides}
    for number in range(flags.runs):
        for name, side in sides.items():
            is_a_repeat = number and "compiled" in name
            if not is_a_repeat or results[name][0]["seconds"] < 1.5 * results["PyTorch"][0]["seconds"]:
                results[name].append(side())
    medians = {
        name: {key: statistics.median(run[key] for run in runs) for key in columns} for name, runs in results.items()
    }
    print(f"\n| {title} | runs | {' | '.join(columns)} | ratio |\n{'|---' * (len(columns) + 3)}|")
    for name, own in medians.items():
        ratio = own[ratio_of] / next(iter(medians.values()))[ratio_of]
        cells = " | ".join(f"{own[key]:.3g}" for key in columns)
        print(f"| {name} | {len(results[name])} | {cells} | {ratio:.2f} |", flush=True)


def described(flags, kind, config, folder, settings):
    settings = [f"data.root={flags.data / folder}", *settings]
    return settings, inside("describe", CONFIGS / f"{config}.yaml", settings, kind)


def whole(flags):
    for kind, (config, folder, score, settings) in WHOLE_JOBS.items():
        if kind in flags.jobs:
            settings, job = described(flags, kind, config, folder, [*settings, "export.checkpoint=latest"])
            sides = {"estimator_kit": functools.partial(kit_job, config, settings, score)}
            sides |= {peer: functools.partial(peer_job, flags, peer, job) for peer in PEERS if peer not in flags.skip}
            in_turn(flags, f"whole job: {kind}", sides, ["seconds", "start", "step", "gigabytes", "score"])


def large_steps(flags):
    config, folder, score, _ = WHOLE_JOBS["unet"]
    large = [*every(10, 1), "batch_size=32", "data.transforms.0.size=128", "export.checkpoint=none"]
    settings, job = described(flags, "unet", config, folder, large)
    sides = {"estimator_kit": functools.partial(kit_job, config, settings, score)}
    sides |= {peer: functools.partial(peer_job, flags, peer, job) for peer in ("plain Estimator", "PyTorch")}
    in_turn(flags, "a U-Net step on 32 crops of 128x128", sides, ["step", "gigabytes"], "step")


def quality(flags):
    for kind, (own, (config, folder, score, settings)) in QUALITY_JOBS.items():
        if kind in flags.jobs:
            settings, job = described(flags, kind, config, folder, settings)
            sides = {"estimator_kit": functools.partial(kit_job, own, settings[:1], score)}
            sides["PyTorch"] = functools.partial(peer_job, flags, "PyTorch", job)
            in_turn(flags, f"to quality: {own}", sides, ["seconds", "gigabytes", "score"])


def precisions(flags):
    print("\n| config | data | score | precision | by seed | mean | median seconds |\n" + "|---" * 7 + "|")
    for (config, folder, score), precision in itertools.product(SCORED_JOBS, ("bfloat16", "float32")):
        settings = [f"data.root={flags.data / folder}", f"runtime.precision={precision}"]
        runs = [kit_job(config, [*settings, f"seed={seed}"], score) for seed in range(flags.runs)]
        scores, seconds = ([run[key] for run in runs] for key in ("score", "seconds"))
        cells = [config, folder, score, precision, ", ".join(f"{each:.3f}" for each in scores)]
        print(f"| {' | '.join(cells)} | {statistics.mean(scores):.3f} | {statistics.median(seconds):.0f} |", flush=True)


def rates(flags):
    sides = {name: functools.partial(inside, "matrix_rate", name) for name in ("float32", "bfloat16")}
    in_turn(flags, "a matrix product", sides, ["gigaflops"], "gigaflops")


def predict(flags):
    job = {"kind": "unet", "classes": 2, "predict": True}
    with tempfile.TemporaryDirectory() as run:
        settings = ["train_steps=2", "data.generate=20", "data.transforms=[]", "evaluation.batch_size=8"]
        module = kit_job("resnetunet", settings, folder=run)["export"]
        sides = {how: functools.partial(inside, "predict", module, how) for how in ("Predictor", "module")}
        sides |= {peer: functools.partial(peer_job, flags, peer, job) for peer in ("plain Estimator", "PyTorch")}
        sides["PyTorch, float32"] = functools.partial(peer_job, flags, "PyTorch", job | {"float32": True})
        in_turn(flags, "predict: seconds an image", sides, ["one", "bulk", "gigabytes"], "bulk")


def start(flags):
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as broken:
        print("model: {", file=broken, flush=True)
        sides = {"--help": lambda: timed([*KIT, "--help"])}
        sides["a syntax error"] = lambda: timed([*KIT, "train", "--config", broken.name], status=2)
        in_turn(flags, "without TensorFlow", sides, ["seconds"])
    sides = {"resnetunet": functools.partial(kit_job, "resnetunet", ["train_steps=3", "export.checkpoint=none"])}
    in_turn(flags, "to the first step", sides, ["start"], "start")


def as_records(config, settings, folder):
    given = [f"--set={each}" for each in settings]
    timed([*KIT, "convert", "--config", CONFIGS / f"{config}.yaml", *given, "--output", folder])
    return [f"data={{class: Records, root: {folder}, transforms: [{{class: Resize, size: 32}}, RandomShift]}}"]


def waiting(flags):
    def root(folder):
        return [f"data.root={flags.data / folder}"]

    with tempfile.TemporaryDirectory() as scratch:
        inside("as_waymo", flags.data / "kitti", f"{scratch}/train-0")
        cases = {
            "ImageMasks": ("resnetunet_nuclei", root("nuclei/stage1_train")),
            "ImageFolders": ("supervised", root("cifar10")),
            "Records": ("supervised", as_records("supervised", root("cifar10"), f"{scratch}/records")),
            "Spans": ("span_classifier", root("span-wnut17")),
            "Captions": ("align", root("emoji-captions")),
            "Kitti": ("pillars", root("kitti")),
            "WaymoRecords": ("pillars", [f"data={{class: WaymoRecords, root: {scratch}, holdout: 0}}"]),
        }
        brief = ["train_steps=20", "evaluation.mode=none", "export.checkpoint=none"]
        print("\n| data class | share of a step spent waiting |\n|---|---|")
        for name, (config, settings) in cases.items():
            print(f"| {name} | {kit_job(config, settings + brief, trace=True)['wait']:.2%} |", flush=True)


def scale(flags):
    brief = ["epochs=1", "model.encoder.width=8", "evaluation.every_epochs=1", "export.checkpoint=none"]
    with tempfile.TemporaryDirectory() as scratch:
        sides = {}
        for count in (2000, 20000):
            drawn = [f"data.generate={count}"]
            for name, data in [
                ("ImageFolders", drawn),
                ("Records", as_records("supervised", drawn, f"{scratch}/{count}")),
            ]:
                sides[f"{name}, {count:,}"] = functools.partial(kit_job, "supervised", data + brief)
        in_turn(flags, "one epoch", dict(sorted(sides.items())), ["seconds", "start", "gigabytes"])


def verbs(flags):
    rows = {}
    for count, interface in [(count, interface) for count in (30, 300) for interface in ("shell", "Python")]:
        with tempfile.TemporaryDirectory() as out:
            settings = [f"data.generate={count}", "train_steps=4", "checkpoint.save_steps=2", "model.encoder.width=32"]
            config, run = {"config": f"{CONFIGS}/resnetunet.yaml", "overrides": settings}, {"model_dir": f"{out}/run"}
            images = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", f"estimator_kit/seismic-{count}")
            calls = [("config", config), ("convert", config | {"output": f"{out}/records"}), ("train", config | run)]
            calls += [("predict", run | {"input": images, "output": f"{out}/masks"}), ("inspect", config)]
            calls += [(verb, run) for verb in ("evaluate", "export", "analyze", "average")] + [("list", {})]
            seconds = inside("verbs", calls) if interface == "Python" else {}
            for verb, keywords in calls:
                given = [f"--{key}={value}" for key, value in keywords.items() if key != "overrides"]
                given += [f"--set={each}" for each in keywords.get("overrides", ())]
                taken = seconds[verb] if seconds else timed([*KIT, verb, *given])["seconds"]
                rows.setdefault(verb, []).append(f"{taken:.1f}")
    print("\n| verb | shell, 30 images | Python, 30 | shell, 300 | Python, 300 |\n|---|---|---|---|---|")
    print("\n".join(f"| {verb} | {' | '.join(cells)} |" for verb, cells in rows.items()), flush=True)


def main():
    everything = (rates, whole, large_steps, quality, precisions, predict, start, waiting, scale, verbs)
    parts = {part.__name__: part for part in everything}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--jobs", nargs="+", default=[*WHOLE_JOBS, *QUALITY_JOBS])
    parser.add_argument("--skip", nargs="+", choices=PEERS, default=[], help="peers to leave out of the whole jobs")
    flags = parser.parse_args()
    for name in flags.only:
        parts[name](flags)


if __name__ == "__main__":
    main()
