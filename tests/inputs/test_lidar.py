import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import estimator_kit as kit
from estimator_kit import cli
from estimator_kit.inputs.lidar import kitti_files, point_files
from estimator_kit.inputs.lidar.boxes import COUNTED, IGNORED, UNLABELLED
from tests.support import CONFIGS, examples, write_records

CALIBRATION = (
    "P2: 700 0 600 0 0 700 180 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -1\n"
)
LABELS = """Car 0 0 0 500 150 600 200 1.5 1.6 4 2 1.75 20 0
car 0 2 0 500 150 600 200 1.5 1.6 4 -3 1.75 30 -1.5708
Van 0 0 0 500 150 600 200 2 2 5 6 1.75 25 0

Pedestrian 0 0 0 500 150 600 200 1.8 0.6 0.8 0 1.75 9 0
DontCare -1 -1 -10 590 170 610 190 -1 -1 -1 -1000 -1000 -1000 -10
"""


@pytest.fixture
def root(tmp_path):
    points = np.array([[51, 0, 0, 0.5], [20, -2, -1, 0.1], [-5, 0, 0, 0.2], [math.nan, 0, 0, 0]], "<f4")
    for name in ("000000", "000001"):
        for path, content in [
            (f"velodyne/{name}.bin", points.tobytes()),
            (f"calib/{name}.txt", CALIBRATION.encode()),
            (f"label_2/{name}.txt", ("\ufeff" + LABELS.replace("\n", "\r\n")).encode()),
        ]:
            (tmp_path / "training" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "training" / path).write_bytes(content)
    return tmp_path


def test_a_frame_by_hand(root):
    frame = kit.Data.model_validate({"class": "Kitti", "root": str(root)}).prepare().splits["train"].read(0)
    assert frame["points"][:, 0].tolist() == [51, 20]
    assert frame["box_kinds"].tolist() == [COUNTED, IGNORED, IGNORED, UNLABELLED]
    expected = [[21, -2, -1, 4, 1.6, 1.5, -math.pi / 2], [31, 3, -1, 4, 1.6, 1.5, 0], [51, 0, 0, 2, 2, 2, 0]]
    np.testing.assert_allclose(frame["boxes"][[0, 1, 3]], expected, atol=1e-4)


@given(st.integers(0, 999))
def test_camera_to_lidar_and_back(seed):
    random = np.random.RandomState(seed)
    tilted = np.linalg.qr([[0, -1, 0], [0, 0, -1], [1, 0, 0]] + random.normal(0, 0.03, (3, 3)))[0]
    calibration = np.stack([np.eye(3, 4), np.c_[tilted, random.normal(size=3)]])
    boxes = random.uniform([1, 1, 1, -40, -2, 0, -3.14], [4, 4, 9, 40, 2, 80, 3.14], (5, 7))
    back = kitti_files.to_camera(kitti_files.to_lidar(boxes, calibration), calibration)
    np.testing.assert_allclose(back, boxes, atol=1e-9)


def test_a_written_label_has_the_box_its_picture_and_its_score(root):
    calibration = kitti_files.read_calibration(f"{root}/training/calib/000000.txt")
    text = kitti_files.label_text("Car", calibration, np.array([[12, 0, -1, 2, 4, 2, 0.0]]), np.array([0.5]))
    assert text == "Car 0.00 0 -1.57 460.00 180.00 740.00 320.00 2.00 4.00 2.00 0.00 2.00 11.00 -1.57 0.5000\n"


@pytest.mark.parametrize(
    ("path", "content"),
    [("velodyne/000001.bin", b"x" * 21), ("calib/000001.txt", None), ("label_2/000000.txt", b"Car 0 0\n")],
)
def test_a_bad_file_exits_2_and_is_named(root, path, content, capsys):
    (root / "training" / path).write_bytes(content) if content else (root / "training" / path).unlink()
    flags = ["--config", str(CONFIGS / "pillars.yaml"), f"--set=data.root={root}", f"--model_dir={root}/run"]
    assert cli.main(["train", *flags]) == 2 and path in capsys.readouterr().err


def test_frames_without_boxes_or_points_train_and_predictions_spare_the_labels(root, run):
    (root / "training/velodyne/000000.bin").write_bytes(b"")
    (root / "training/label_2/000001.txt").write_bytes(b"")
    settings = [f"data.root={root}", "data.holdout=0", "batch_size=1", "train_steps=4", "model.min_score=0"]
    result = kit.train(CONFIGS / "pillars.yaml", run, [*settings, "model.grid=16", "model.cylinder_grid=8"])
    assert np.isfinite(result.metrics["loss"]) and "from above" in (run / "report.html").read_text()
    with pytest.raises(kit.UserError, match="did not write"):
        kit.predict(module=result.export, input=root, output=root / "training/label_2")
    shutil.rmtree(root / "training/label_2")
    kit.predict(module=result.export, input=root, output=root / "out")
    assert {label.name for label in kitti_files.read_labels(f"{root}/out/000001.txt")} == {"car"}


def test_waymo_records_ignore_hard_and_empty_boxes(tmp_path):
    frame = {"lidars/points_xyz": [1.0, 2, 3], "lidars/points_feature": [4.0, 5], "objects/box": list(np.arange(28.0))}
    frame |= {"objects/label": [1, 2, 1, 1], "objects/combined_difficulty_level": [1, 1, 2, 1]}
    for name in ("train-0", "valid-0"):
        write_records(tmp_path / name, [frame | {"objects/num_points": [9, 9, 2, 0]}])
    data = kit.Data.model_validate({"class": "WaymoRecords", "root": str(tmp_path)}).prepare()
    (found,) = examples(data.splits["validation"])
    assert found["points"].tolist() == [[1, 2, 3, 4, 5]] and found["boxes"][:, 0].tolist() == [0, 14, 21]
    assert found["box_kinds"].tolist() == [COUNTED, IGNORED, IGNORED]


def street(seed, further=()):
    """A scan all around the sensor, with reflectance and then `further` columns."""
    random = np.random.RandomState(seed)
    columns = {"ring": np.arange(900) % 32, "time": np.zeros(900), "speed": random.normal(0, 5, 900)}
    positions = np.c_[random.normal(0, 20, (900, 2)), random.normal(-1.5, 0.5, 900)]
    return np.column_stack([positions, random.uniform(size=900), *map(columns.get, further)]).astype("<f4")


def kitti(root, **options):
    return kit.Data.model_validate({"class": "Kitti", "root": str(root), "holdout": 0, **options})


def rewrite(root, folder, content):
    for path in (root / "training" / folder).iterdir():
        path.write_bytes(content.encode() if isinstance(content, str) else content.tobytes())


@given(st.integers(0, 999), st.lists(st.sampled_from(["ring", "time", "speed"]), unique=True))
def test_the_values_to_a_point_are_found(tmp_path_factory, seed, further):
    street(seed, further).tofile(path := tmp_path_factory.mktemp("scans") / "0.bin")
    assert point_files.find_point_values([str(path)]) == 4 + len(further)


def test_lasers_that_alternate_do_not_double_the_values(tmp_path):
    scan = street(0)
    scan[::2, :3] = np.abs(scan[::2, :3]) * [3, 1, 4]
    scan.tofile(tmp_path / "0.bin")
    assert point_files.find_point_values([f"{tmp_path}/0.bin"]) == 4


def test_five_values_are_kept_and_a_scan_with_four_among_them_is_refused(root):
    rewrite(root, "velodyne", street(0, ["ring"]))
    source = kitti(root, camera_view=False).prepare().splits["train"]
    np.testing.assert_array_equal(source.read(0)["points"], street(0, ["ring"]))
    street(0).tofile(root / "training/velodyne/000001.bin")
    with pytest.raises(kit.UserError, match="000001.bin seems to hold 4 values"):
        source.read(1)
    street(0)[:-1].tofile(root / "training/velodyne/000001.bin")  # and now its size does not fit either
    with pytest.raises(kit.UserError, match="000001.bin seems to hold 4 values"):
        source.read(1)


def test_another_camera_has_its_own_view(root):
    rewrite(root, "calib", CALIBRATION.replace("P2: 700 0 600 0 0 700 180", "P0: 1000 0 960 0 0 1000 540"))
    rewrite(root, "velodyne", np.array([[11, -9, -5, 0], [11, -10, 0, 0]], "<f4"))  # at (1860, 1040) and (1960, 540)
    (root / "training/label_2").rename(root / "training/label_0")
    assert kitti(root).prepare().splits["train"].read(0)["points"][:, 1].tolist() == [-9]
    assert kitti(root, image_size=[600, 2000]).prepare().splits["train"].read(0)["points"][:, 1].tolist() == [-10]


@pytest.mark.parametrize("image_box", ["0 0 0 0", "-1 -1 -1 -1"])
def test_labels_without_image_boxes_count(root, image_box):
    rewrite(root, "label_2", f"Car 0 0 0 {image_box} 1.5 1.6 4 2 1.75 20 0")
    assert kitti(root).prepare().splits["train"].read(0)["box_kinds"].tolist() == [COUNTED]


@pytest.mark.parametrize(
    ("folder", "content", "setting", "message"),
    [
        ("label_2", "Car 0 0 0 0 0 9 9 1.5 1.6 4 2 1.75 20 0", "data.label=Car", "ignores all 2 training boxes"),
        ("label_2", "Car 0 0 0 0 0 50 50 1.5 1.6 4 2 1.75 -20 0", "data.label=Car", "points of 2 of 2 sampled"),
        ("velodyne", np.array([[-5, 0, 0, 0]], "<f4"), "data.label=Car", "camera_view drops every training point"),
        ("label_2", LABELS, "model.z_range=[5, 9]", "No training point lies within"),
        ("label_2", LABELS, "model.x_range=[40, 60]", "No training box lies within"),
    ],
)
def test_a_setting_that_leaves_nothing_to_learn_is_refused(root, run, folder, content, setting, message):
    rewrite(root, folder, content)
    with pytest.raises(kit.UserError, match=message):
        kit.train(CONFIGS / "pillars.yaml", run, [f"data.root={root}", "data.holdout=0", setting])
