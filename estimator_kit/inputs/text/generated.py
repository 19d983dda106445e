"""Sentences and captioned pictures that the kit makes up, so that a text config runs without files."""

import numpy as np
from PIL import Image, ImageDraw

from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.inputs.generated import SHAPES, Files, outline

_SENTENCES = {
    "animal": ("heron otter badger lynx toad", ["We saw the |_| near its nest.", "The |_| hunts at night."]),
    "food": ("soup bread rice cheese salad", ["They ate |_| for lunch.", "Serve the |_| with a little salt."]),
    "tool": ("hammer wrench chisel saw drill", ["Fix the shelf with a |_|.", "|_| and nails are in the workshop."]),
}
_COLOURS = ("red", "orange", "yellow", "green", "blue", "purple", "black", "pink")


def spans(count: int) -> Files:
    """Rows of `train.tsv`. In a third of them the span is a made-up word, which only its context explains."""
    rows = []
    for number in range(count):
        random, (label, (words, sentences)) = np.random.RandomState(number), list(_SENTENCES.items())[number % 3]
        left, _, right = random.choice(sentences).split("|")
        invented = "".join(random.choice(list("bdkmprst")) + random.choice(list("aeiou")) for _ in range(3))
        span = invented if random.uniform() < 1 / 3 else random.choice(words.split())
        rows.append(f"note-{number}\t{label}\tNote {number}: {left}\t{span}\t{right}\n")
    yield "train.tsv", "".join(rows).encode()


def captioned_shapes(count: int, side: int = 64) -> Files:
    """One shape on a transparent ground, with `captions.csv` to tell its size, colour, kind and side."""
    rows = ["image,caption,shape\n"]
    for number in range(count):
        random = np.random.RandomState(number)
        name, colour = SHAPES[number % 4], _COLOURS[random.randint(len(_COLOURS))]
        size, radius = [("small", 0.14), ("large", 0.3)][random.randint(2)]
        place, height = [("top", 0.32), ("bottom", 0.68)][random.randint(2)]
        centre = side * np.array([random.uniform(0.35, 0.65), height])
        picture = Image.new("RGBA", (side, side))
        ImageDraw.Draw(picture).polygon(outline(name, random.uniform(-0.2, 0.2), side * radius, centre), colour)
        yield f"images/{number:05}.png", encode_png(np.asarray(picture))
        rows.append(f"images/{number:05}.png,a {size} {colour} {name} at the {place},{name}\n")
    yield "captions.csv", "".join(rows).encode()
