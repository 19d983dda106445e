"""What all peers share, without any framework: the job's file, its tokens, and the stopwatch."""

import json
import statistics
import sys
import time

import numpy as np

MEAN, DEVIATION = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def read_job():
    with open(sys.argv[1]) as file:
        return json.load(file)


def tokens_of(job, rows):
    """[rows, max_length]: a centred span in its contexts, or a caption."""
    from tokenizers import BertWordPieceTokenizer

    tokenizer, length = BertWordPieceTokenizer(f"{job['bert']}/vocab.txt"), job["max_length"]
    tokens, centre = np.zeros((len(rows), length), np.int32), length // 2

    def pieces(name):
        return [each.ids for each in tokenizer.encode_batch([row[name] for row in rows], add_special_tokens=False)]

    if "caption" in rows[0]:
        for row, own in zip(tokens, pieces("caption"), strict=True):
            row[: len(own[: length - 2]) + 2] = [101, *own[: length - 2], 102]
        return tokens
    for row, left, span, right in zip(tokens, *map(pieces, ("left", "span", "right")), strict=True):
        left, rest = left[1 - centre :], [*(span + right)[: length - centre - 1], 102]
        row[0], row[centre - len(left) : centre + len(rest)] = 101, left + rest
    return tokens


def rate_at(job, step, maths=np):
    """Linear warm-up, then a cosine or a straight line to 0."""
    progress = maths.maximum(step - job["warmup_steps"], 0.0) / (job["steps"] - job["warmup_steps"])
    decay = (1 + maths.cos(np.pi * progress)) / 2 if job["schedule"] == "Cosine" else 1 - progress
    return job["rate"] * maths.minimum((step + 1) / job["warmup_steps"], 1.0) * decay


class Steps:
    """Notes when each training step ends."""

    def __init__(self):
        self.ends = []

    def tick(self):
        self.ends.append(time.time())

    def summary(self):
        return {"first_step_at": self.ends[0], "step": float(np.median(np.diff(self.ends)))}


def time_predictions(one, many):
    """`one(image)` and `many(images)`, on 256x256 images and after a first call of each."""
    images = np.random.RandomState(0).uniform(0, 255, (48, 256, 256, 3)).astype(np.float32)

    def seconds(function, argument):
        start = time.perf_counter()
        function(argument)
        return time.perf_counter() - start

    singles = [seconds(one, image) for image in images[: 4 if seconds(one, images[0]) > 2 else 12]]
    many(images[:8])
    return {"one": statistics.median(singles), "bulk": seconds(many, images) / len(images)}
