"""Generates images with masks, so that a segmenter's config runs without files."""

import numpy as np

from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.inputs.generated import Files, smooth_noise


def seismic(count: int, side: int = 60) -> Files:
    """Wavy rock layers. In six of ten, a body of salt breaks them: grainy inside, with a bright rim."""
    rows, columns = np.mgrid[:side, :side] / side
    for number in range(count):
        random = np.random.RandomState(number)
        depth = rows + random.uniform(-0.4, 0.4) * columns + 0.04 * smooth_noise(random, 4, side)
        layers = sum(np.sin(random.uniform(30, 90) * depth + random.uniform(0, 7)) for _ in range(3)) / 2
        centre_row, centre_column, radius = random.uniform([0.2, 0.1, 0.25], [1.0, 0.9, 0.55])
        inside = radius - np.hypot(rows - centre_row, columns - centre_column) + 0.05 * smooth_noise(random, 5, side)
        inside = inside if random.uniform() < 0.6 else np.full_like(inside, -1)
        rim = 1.5 * np.exp(-((inside / 0.02) ** 2))
        echo = np.where(inside > 0, 0.35 * smooth_noise(random, 24, side), layers) + rim
        grey = 128 + random.uniform(30, 55) * (echo + 0.2 * random.standard_normal(echo.shape))
        yield f"images/{number:05}.png", encode_png(grey.clip(0, 255).astype(np.uint8))
        yield f"masks/{number:05}.png", encode_png((inside > 0).astype(np.uint8) * 255)
