"""Street scenes in KITTI's layout, generated so that a detector's config runs without files."""

import numpy as np

from estimator_kit.inputs.generated import Files
from estimator_kit.inputs.lidar import kitti_files

_CALIBRATION = np.array(
    [[[720, 0, 620, 0], [0, 720, 180, 0], [0, 0, 1, 0]], [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]]], float
)
_GROUND = -1.7
_CAR, _CLUTTER = (3.9, 1.65, 1.55), [(0.4, 0.4, 2.5), (7.0, 0.4, 2.0), (1.5, 1.5, 1.0)]


def streets(count: int) -> Files:
    """Yields frames of cars, whose bonnets tell front from back, among poles, walls and bushes."""
    matrices = {"P2": _CALIBRATION[0], "R0_rect": np.eye(3), "Tr_velo_to_cam": _CALIBRATION[1]}
    calibration = "".join(f"{name}: {' '.join(map(str, values.ravel()))}\n" for name, values in matrices.items())
    for index in range(count):
        random = np.random.RandomState(index)
        distances, bearings = 5 * 12 ** random.uniform(size=3000), random.uniform(-0.7, 0.7, 3000)
        parts = [np.c_[distances * np.cos(bearings), distances * np.sin(bearings), np.full(3000, _GROUND)]]
        cars, taken = [], np.zeros((0, 2))
        for _ in range(12):
            distance, bearing, is_car = random.uniform(8, 40), random.uniform(-0.55, 0.55), random.uniform() < 0.6
            position = distance * np.array([np.cos(bearing), np.sin(bearing)])
            if (np.linalg.norm(taken - position, axis=1) > 6.5).all():
                size = (_CAR if is_car else _CLUTTER[random.randint(3)]) * random.uniform(0.9, 1.1, 3)
                box = np.r_[position, _GROUND + size[2] / 2, size, random.uniform(-np.pi, np.pi)]
                parts.append(_surface(random, box, int(6000 / distance), is_car))
                taken = np.r_[taken, [position]]
                if is_car:
                    cars.append(box)
        points = np.concatenate(parts)
        points = np.c_[points + random.normal(0, 0.02, points.shape), random.uniform(size=len(points))]
        labels = kitti_files.label_text("Car", _CALIBRATION, np.reshape(cars, [-1, 7]))
        yield f"training/velodyne/{index:06}.bin", points.astype("<f4").tobytes()
        yield f"training/label_2/{index:06}.txt", labels.encode()
        yield f"training/calib/{index:06}.txt", calibration.encode()


def _surface(random: np.random.RandomState, box: np.ndarray, count: int, has_bonnet: bool) -> np.ndarray:
    """Samples points on the top of a box, and on the two sides that face the sensor."""
    cos, sin = np.cos(box[6]), np.sin(box[6])
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    facing = np.r_[-np.sign(box[:3] @ rotation)[:2], 1] / 2
    fractions, faces = random.uniform(-0.5, 0.5, (count, 3)), random.choice(3, count, p=[0.3, 0.45, 0.25])
    fractions[np.arange(count), faces] = facing[faces]
    if has_bonnet:
        fractions[:, 2] = np.where(fractions[:, 0] > 0.15, fractions[:, 2].clip(max=0.05), fractions[:, 2])
    return fractions * box[3:6] @ rotation.T + box[:3]
