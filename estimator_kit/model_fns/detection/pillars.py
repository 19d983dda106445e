"""Pillar-based detection: every bird's-eye cell predicts a score and one box, without anchors."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import host_function
from estimator_kit.config.options import Fraction, NonNegativeInt, Positive, PositiveInt
from estimator_kit.errors import UserError
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats import writers
from estimator_kit.inputs.lidar import kitti_files
from estimator_kit.inputs.lidar.boxes import COUNTED
from estimator_kit.inputs.source import Example, Source
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.base import ExportSpec, Model
from estimator_kit.model_fns.detection import overlap
from estimator_kit.model_fns.detection.cells import ToCells
from estimator_kit.model_fns.detection.grid import BACKGROUND, CODE_SIZE, Grid, decode
from estimator_kit.model_fns.detection.metrics import AveragePrecision
from estimator_kit.model_fns.detection.network import backbone, pillar_features
from estimator_kit.networks.layers import conv_norm_relu, dense
from estimator_kit.networks.scope import Scope, normal
from estimator_kit.optimization.loss import Loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors, Transform
from estimator_kit.transforms.framing import Size

_FIRST_SCORE = 0.01
"""What every cell starts at, so that the first loss does not grow with the grid."""
_COLUMNS = ("x", "y", "z", "length", "width", "height", "heading")


def _ascending(pair: list[float]) -> list[float]:
    if len(pair) != 2 or pair[0] >= pair[1]:
        raise ValueError(f"{pair} should be [lowest, highest].")
    return pair


Range = Annotated[list[float], AfterValidator(_ascending)]
Stages = Annotated[list[PositiveInt], Field(min_length=1)]


@register
class Pillars(Model):
    """Finds the boxes of one class in LiDAR points. The defaults are the published network for vehicles."""

    inputs = ("points",)
    targets = ("boxes", "box_kinds")
    ragged = ("points", "boxes", "box_kinds")

    x_range: Range = [-75.2, 75.2]
    """In metres, forward of the sensor. Points outside the three ranges are dropped."""
    y_range: Range = [-75.2, 75.2]
    z_range: Range = [-5.0, 5.0]
    grid: Size = [512, 512]
    """The pillars along x and y."""
    azimuth_range: Range = [-180.0, 180.0]
    """Of the cylindrical view, in degrees."""
    cylinder_z_range: Range = [-3.0, 7.0]
    cylinder_grid: Size = [2560, 100]
    """Its cells along azimuth and z."""
    max_points: PositiveInt = 245_760
    """More points in range than this are sampled."""
    point_width: PositiveInt = 128
    """The channels of the point networks and of both views."""
    widths: Stages = [128, 128, 256]
    depths: Stages = [4, 6, 6]
    strides: list[Annotated[int, Field(ge=1, le=2)]] = [2, 1, 2]
    """Of the backbone's stages. Boxes are predicted at the first stage's stride."""
    head_width: PositiveInt = 256
    head_depth: NonNegativeInt = 4
    """The 3x3 layers of the score's head, and of the box's."""
    size_prior: Annotated[list[Positive], Field(min_length=3, max_length=3)] = [4.5, 2.0, 1.6]
    """The usual length, width and height."""
    min_score: Fraction = 0.05
    """Boxes below it are dropped, before average precision too."""
    candidates: PositiveInt = 4096
    """How many of the best cells enter non-maximum suppression."""
    nms_iou: Fraction = 0.2
    """A box that overlaps a better one by more than this, seen from above, is dropped."""
    max_detections: PositiveInt = 200
    match_iou: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The IoU at which a box counts as found."""

    def conflicts(self) -> dict[str, str]:
        if not len(self.widths) == len(self.depths) == len(self.strides):
            return {"strides": "widths, depths and strides need one entry for each stage."}
        if any(side % self.strides[0] for side in self.grid):
            return {"grid": f"must divide by the first stride, {self.strides[0]}."}
        return {} if max(map(abs, self.azimuth_range)) <= 180 else {"azimuth_range": "must lie within [-180, 180]."}

    @property
    def _ground(self) -> Grid:
        low, high = zip(self.x_range, self.y_range, self.z_range, strict=True)
        return Grid(low, high, (self.grid[0], self.grid[1]))

    @property
    def _cylinder(self) -> Grid:
        farthest = math.hypot(*(max(map(abs, each)) for each in (self.x_range, self.y_range)))
        low, high = zip(map(math.radians, self.azimuth_range), self.cylinder_z_range, [0.0, farthest], strict=True)
        return Grid(low, high, (self.cylinder_grid[0], self.cylinder_grid[1]), self.azimuth_range == [-180, 180])

    @property
    def _cells(self) -> Grid:
        """Where boxes are predicted."""
        return self._ground.coarser(self.strides[0])

    def study(self, examples: Source, weights: Sequence[str]) -> dict[str, Any]:
        """Refuses settings that leave no training point, or no box to find. It reads until it has met one of each."""
        low, high = np.array(self._ground.low), np.array(self._ground.high)
        has_points = has_boxes = has_boxes_in_range = False
        for example in map(examples.read, range(len(examples))):
            if not example.keys() >= {*self.inputs, *self.targets}:
                return {}  # the check of the fields explains this
            points = np.asarray(example["points"])[:, :3]
            centres = np.reshape(example["boxes"], [-1, 7])[np.equal(example["box_kinds"], COUNTED), :2]
            has_points |= bool(((low <= points) & (points <= high)).all(1).any())
            has_boxes |= len(centres) > 0
            has_boxes_in_range |= bool(((low[:2] <= centres) & (centres <= high[:2])).all(1).any())
            if has_points and has_boxes_in_range:
                return {}
        if has_points and not has_boxes:
            raise UserError("No training frame has a box that counts. Check data.label, and raise data.difficulty.")
        raise UserError(
            f"No training {'box' if has_points else 'point'} lies within model.x_range {self.x_range}, y_range "
            f"{self.y_range} and z_range {self.z_range}. Widen them: they are in metres, in the LiDAR's frame."
        )

    def closing_transforms(self) -> list[Transform]:
        return [ToCells(cells=self._cells, size_prior=self.size_prior, max_points=self.max_points)]

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        """points: [batch, max_points, 3 + features] -> logits: [batch, cells], codes: [batch, cells, 10]."""
        x = pillar_features(scope / "pillars", inputs["points"], self._ground, self._cylinder, self.point_width)
        x = backbone(scope / "backbone", x, self.widths, self.depths, self.strides)
        shared = conv_norm_relu(scope / "neck", x, self.head_width)

        def head(name: str, count: int, start: float) -> tf.Tensor:
            x = shared
            for layer in range(self.head_depth):
                x = conv_norm_relu(scope / name / f"layer{layer}", x, self.head_width)
            x = dense(scope / name / "output", x, count, initializer=normal(0.01))
            return tf.reshape(tf.cast(x, tf.float32), [-1, self._cells.size, count]) + start

        logits = head("score", 1, math.log(_FIRST_SCORE / (1 - _FIRST_SCORE)))[..., 0]
        return {"logits": logits, "codes": head("box", CODE_SIZE, 0.0)}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        """Focal loss (alpha 0.25, gamma 2) and smooth L1 (sigma 3), over the cells in boxes: at least 1 a frame."""
        positive = tf.cast(batch["cell_owners"] >= 0, tf.float32)
        negative = tf.cast(tf.equal(batch["cell_owners"], BACKGROUND), tf.float32)
        entropy = tf.nn.sigmoid_cross_entropy_with_logits(positive, outputs["logits"])
        focal = (0.25 * positive + 0.75 * negative) * tf.square(1 - tf.exp(-entropy)) * entropy
        error = tf.abs(outputs["codes"] - batch["cell_codes"])
        smooth = tf.reduce_sum(tf.where(error < 1 / 9, 4.5 * tf.square(error), error - 1 / 18), -1)
        weight = tf.maximum(tf.reduce_sum(positive, 1), 1)
        return {
            "score": Loss(tf.reduce_sum(focal, 1), weight),
            "box": Loss(tf.reduce_sum(smooth * positive, 1), weight),
        }

    def predictions(self, outputs: Tensors) -> Tensors:
        """Suppression has no fixed shapes, so it follows in the export or in `decide`."""
        scores = tf.sigmoid(outputs["logits"])
        best, cells = tf.math.top_k(scores, min(self.candidates, self._cells.size))
        boxes = decode(tf.gather(outputs["codes"], cells, batch_dims=1), self._cells.centres(cells), self.size_prior)
        return {"boxes": boxes, "scores": best, "score_map": tf.reshape(scores, [-1, *self._cells.shape])}

    def _suppressed(self, predictions: Tensors) -> Tensors:
        suppress = _suppression(self.nms_iou, self.min_score, self.max_detections)
        types = {"boxes": tf.float32, "scores": tf.float32, "count": tf.int32}
        frames = {name: tf.convert_to_tensor(predictions[name]) for name in ("boxes", "scores")}
        return predictions | tf.map_fn(suppress, frames, fn_output_signature=types)

    def decide(self, prediction: Row) -> Row:
        if "count" not in prediction:
            prediction = _suppression_on_host(self.nms_iou, self.min_score, self.max_detections)(prediction)
        return {name: prediction[name][: prediction["count"]] for name in ("boxes", "scores")}

    def metrics(self) -> list[Metric]:
        return [AveragePrecision(self.match_iou, self._ground)]

    def export_spec(self) -> ExportSpec:
        return ExportSpec(outputs=self._suppressed, unchecked=("boxes", "scores", "count"))

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        """A KITTI label file for each frame that has a calibration; else, or for a table's name, a row for each box."""
        first, results = writers.peek(results)
        if "calibration" in first[0] and not writers.is_table(output):
            size = getattr(data, "image_size", None)
            for example, row in results:
                text = kitti_files.label_text(self.facts.labels[0], example["calibration"], **row, size=size)
                files.write(os.path.join(output, f"{example['id']}.txt"), text)
            return
        rows = (
            {"id": example["id"], "score": score, **dict(zip(_COLUMNS, box, strict=True))}
            for example, row in results
            for box, score in zip(row["boxes"], row["scores"], strict=True)
        )
        writers.write_table(output, rows)


def _suppression(iou: float, min_score: float, most: int) -> Callable[[Tensors], Tensors]:
    @tf.autograph.experimental.do_not_convert
    def suppress(frame: Tensors) -> Tensors:
        return overlap.suppress(frame["boxes"], frame["scores"], iou, min_score, most)

    return suppress


@functools.cache
def _suppression_on_host(iou: float, min_score: float, most: int) -> Callable[[Row], Row]:
    specs = {"boxes": tf.TensorSpec([None, 7]), "scores": tf.TensorSpec([None])}
    return host_function(_suppression(iou, min_score, most), specs)
