"""The parts of `compare.py` that run inside the kit's process."""

import json
import statistics
import sys
import time
import timeit
from pathlib import Path

from peers.common import Steps, time_predictions

import estimator_kit as kit
from estimator_kit import train  # noqa: F401  (loads TensorFlow with the kit's settings)
from estimator_kit.compat import tf, tf1


class Stopwatch(tf1.train.SessionRunHook):
    """With `trace`, it also finds the share of a step that is spent waiting for the input pipeline."""

    def __init__(self, output, trace=False):
        self._output, self._trace, self._steps, self._waits = output, trace, Steps(), []

    def before_run(self, run_context):
        options = tf1.RunOptions(trace_level=tf1.RunOptions.SOFTWARE_TRACE)
        return tf1.train.SessionRunArgs([], options=options) if self._trace else None

    def after_run(self, run_context, run_values):
        self._steps.tick()
        if nodes := [node for device in run_values.run_metadata.step_stats.dev_stats for node in device.node_stats]:
            waited = sum(node.all_end_rel_micros for node in nodes if "IteratorGetNext" in node.node_name)
            self._waits.append(waited / sum(node.all_end_rel_micros for node in nodes))

    def end(self, session):
        wait = {"wait": statistics.mean(self._waits[3:])} if self._trace else {}
        Path(self._output).write_text(json.dumps(self._steps.summary() | wait))


def describe(path, overrides, kind):
    """A config's job for the peers: the same files, split and settings."""
    from huggingface_hub import hf_hub_download

    from estimator_kit.experiment.config import load_config
    from estimator_kit.experiment.experiment import resolve
    from estimator_kit.run_dir.directory import RunDir

    experiment = resolve(config := load_config(path, overrides), RunDir("ram://unused"))
    root, rate, timeline = Path(config.data.root), config.learning_rate, experiment.timeline

    def row(source, number):
        name = source.ids[number]
        if kind == "unet":
            masks = [*map(str, (root / name).glob("masks/*.png"))]
            return {"image": str(next((root / name).glob("images/*.png"))), "masks": masks}
        if kind == "pets":
            return {"image": f"{root}/images/{name}.jpg", "masks": [f"{root}/annotations/trimaps/{name}.png"]}
        texts = {key: value for key, value in source.read(number).items() if key != "image"}
        return texts if kind == "spans" else {"image": str(root / name), **texts}

    splits = experiment.datasets.prepare().splits
    job = {split: [row(splits[split], n) for n in range(len(splits[split]))] for split in ("train", "validation")}
    job |= {"kind": kind, "classes": len(experiment.model.facts.labels), "batch_size": config.batch_size}
    job |= {"steps": timeline.total_steps, "evaluate_every": experiment.intervals.evaluate_steps}
    job |= {"rate": rate.base, "schedule": rate.schedule.name, "weight_decay": config.optimizer.weight_decay}
    job |= {
        "warmup_steps": timeline.steps(rate.warmup_steps, rate.warmup_epochs),
        "bert_rate": rate.variable_factor("bert"),
    }
    job |= {"eval_batch_size": experiment.datasets.eval_batch_size}
    job |= {"crop" if kind == "unet" else "size": each.size for each in config.data.transforms[:1]}
    if config.checkpoint.warm_start:
        repository = config.checkpoint.warm_start.checkpoint_path.removeprefix("hf://")
        weights = hf_hub_download(repository, "model.safetensors")
        has_text = hasattr(config.model, "bert")
        job |= (
            {"bert": str(Path(weights).parent), "max_length": config.model.max_length}
            if has_text
            else {"resnet": weights}
        )
    return job


def predict(module, how):
    if how == "module":
        call = tf.saved_model.load(module)
        return time_predictions(
            lambda image: call(image[None])["probabilities"].numpy(),
            lambda images: [
                call(images[start : start + 8])["probabilities"].numpy() for start in range(0, len(images), 8)
            ],
        )
    predictor = kit.Predictor(module=module)

    def many(images):
        return list(predictor.loaded.over(kit.Source([""] * len(images), lambda number: {"image": images[number]})))

    return time_predictions(lambda image: predictor(image=image), many)


def matrix_rate(dtype, side=2048):
    matrix = tf.cast(tf.random.normal([side, side]), dtype)
    return {"gigaflops": 2 * side**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20)) / 1e9}


def verbs(calls):
    """The seconds of each (verb, keywords), in a process that has loaded the kit."""
    seconds = {}
    for verb, keywords in calls:
        start = time.perf_counter()
        getattr(kit, verb)(**keywords)
        seconds[verb] = time.perf_counter() - start
    return seconds


def as_waymo(root, output):
    """Writes a KITTI folder's frames as `WaymoRecords` reads them."""
    source = kit.Data.model_validate({"class": "Kitti", "root": root, "holdout": 0}).prepare().splits["train"]
    with tf.io.TFRecordWriter(output) as writer:
        for frame in map(source.read, range(len(source))):
            record, boxes = tf.train.Example(), frame["boxes"][frame["box_kinds"] == 0]
            floats = {"lidars/points_xyz": frame["points"][:, :3], "lidars/points_feature": frame["points"][:, 2:]}
            for name, values in (floats | {"objects/box": boxes}).items():
                record.features.feature[name].float_list.value.extend(values.ravel())
            for name in ("label", "combined_difficulty_level", "num_points"):
                record.features.feature[f"objects/{name}"].int64_list.value.extend([1] * len(boxes))
            writer.write(record.SerializeToString())


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
