"""An encoder and a decoder that give each pixel a class."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.config.options import Fraction, NonNegative, NonNegativeInt, PositiveInt, as_list
from estimator_kit.errors import UserError
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats import writers
from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.inputs.masks import run_length
from estimator_kit.inputs.masks.image_masks import ImageMasks
from estimator_kit.inputs.masks.values import MaskValues
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.base import Accepts, ExportSpec, Model
from estimator_kit.model_fns.segmentation import losses
from estimator_kit.model_fns.segmentation.decoders import SIDE, Decoder, Unet
from estimator_kit.model_fns.segmentation.metrics import ClassIou, ImageIou, ThresholdSearch
from estimator_kit.model_fns.segmentation.tiles import in_tiles
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.layers import dimensions
from estimator_kit.networks.scope import Scope
from estimator_kit.optimization.loss import Loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


def _equal_shares(value: Any) -> Any:
    """One name, or a list of them, stands for their mean. `bce` is `cross_entropy` for two classes."""
    shares = value if isinstance(value, dict) else {str(name): 1 / len(as_list(value)) for name in as_list(value)}
    return {"cross_entropy" if name == "bce" else name: share for name, share in shares.items()}


LossName = Literal["cross_entropy", "lovasz", "focal", "dice"]


@register
class ResnetUnet(Model):
    """Segmentation: a ResNet-18 with a U-Net decoder, unless `encoder` or `decoder` names another part."""

    targets = ("mask",)
    pictures = ("probabilities",)
    accepts = Accepts(class_weights=True)

    encoder: Encoder = Field("resnet18", validate_default=True)
    decoder: Decoder = Unet()
    loss: Annotated[dict[LossName, NonNegative], BeforeValidator(_equal_shares)] = {"cross_entropy": 0.5, "lovasz": 0.5}
    """A weight for each term; or one name, or a list, for their mean. `bce` stands for `cross_entropy`."""
    empty_image_weight: NonNegative = 1.0
    """The weight of images without foreground."""
    threshold: Fraction = 0.5
    """A pixel is foreground above it."""
    min_area: NonNegativeInt = 0
    """A mask with fewer pixels is emptied."""
    flip_average: bool = False
    """Averages with the mirrored image, outside training."""
    tile: PositiveInt = 1024
    """Larger images are predicted in tiles that fade into each other."""
    tile_overlap: PositiveInt = 128

    def conflicts(self) -> dict[str, str]:
        if 2 * self.tile_overlap > self.tile:
            return {"tile_overlap": f"can be at most half of the tile, {self.tile}."}
        return {} if any(self.loss.values()) else {"loss": "needs at least one term with a weight above 0."}

    @property
    def is_binary(self) -> bool:
        return len(self.facts.labels) <= 2

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        """image: [batch, height, width, channels] of any size -> logits: [batch, height, width, 1 or classes]."""
        return self._segment(scope, inputs["image"]) if scope.run.training else self._infer(scope, inputs)

    def _segment(self, scope: Scope, images: tf.Tensor) -> Tensors:
        _, height, width, _ = dimensions(images)
        strides = self.encoder.strides()
        padded = tf.pad(images, [[0, 0], [0, -height % strides[-1]], [0, -width % strides[-1]], [0, 0]])
        by_stride = dict(zip(strides, self.encoder(scope / "encoder", padded).values(), strict=False))
        outputs = self.decoder(scope / "decoder", by_stride, 1 if self.is_binary else len(self.facts.labels))
        return outputs | {"logits": outputs["logits"][:, :height, :width]}

    def _infer(self, scope: Scope, inputs: Tensors) -> Tensors:
        """Segments in tiles, and with `flip_average` also the mirrored image."""

        def logits(images: tf.Tensor) -> tf.Tensor:
            return tf.cast(self._segment(scope, images)["logits"], tf.float32)

        def averaged(images: tf.Tensor) -> tf.Tensor:
            plain, mirrored = tf.split(logits(tf.concat([images, images[:, :, ::-1]], 0)), 2)
            return losses.mean_logits(tf.stack([plain, mirrored[:, :, ::-1]]))

        return {
            "logits": in_tiles(averaged if self.flip_average else logits, inputs["image"], self.tile, self.tile_overlap)
        }

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        """Only training sees a decoder's side outputs, so the evaluation's loss is that of the final logits."""
        mask = batch["mask"]
        filled = tf.cast(tf.reduce_any(mask > 0, [1, 2, 3]), tf.float32)
        importance = filled + (1 - filled) * self.empty_image_weight
        terms = self._terms(outputs["logits"], mask, importance)
        for name, logits in outputs.items():
            if name.startswith(SIDE):
                coarse = _coarse(mask, logits, int(name.removeprefix(SIDE)))
                own = self._terms(logits, coarse, filled if self.decoder.sides_skip_empty else importance)
                terms |= {
                    f"{name}_{key}": Loss(self.decoder.side_share * term.total, term.weight)
                    for key, term in own.items()
                }
        if "has_foreground" in outputs:
            entropy = tf.nn.sigmoid_cross_entropy_with_logits(filled, outputs["has_foreground"])
            terms["has_foreground"] = Loss(self.decoder.image_share * entropy, 1.0)
        return terms

    def _terms(self, logits: tf.Tensor, mask: tf.Tensor, importance: tf.Tensor) -> dict[str, Loss]:
        logits = tf.reshape(logits, [dimensions(mask)[0], -1, logits.shape[-1]])
        mask = tf.reshape(mask, dimensions(logits)[:2])
        terms: dict[str, Loss] = {}
        for name, share in self.loss.items():
            if share:
                total, weight = losses.LOSSES[name](logits, mask, self.facts.class_weights)
                terms[name] = Loss(share * importance * total, importance * weight)
        return terms

    def predictions(self, outputs: Tensors) -> Tensors:
        return {"probabilities": losses.probabilities(outputs["logits"])}

    def decide(self, prediction: Row) -> Row:
        probabilities = prediction["probabilities"]
        mask = probabilities[..., 0] > self.threshold if self.is_binary else probabilities.argmax(-1)
        return {**prediction, "mask": mask.astype(np.int16) * (np.count_nonzero(mask) >= self.min_area)}

    def metrics(self) -> list[Metric]:
        return [ImageIou()] if self.is_binary else [ClassIou(self.facts.labels), ImageIou()]

    def export_spec(self) -> ExportSpec:
        return replace(super().export_spec(), adjustable=("threshold", "min_area"))

    def threshold_search(self) -> ThresholdSearch | None:
        """Returns the metric with which `analyze` tunes a segmenter of two classes."""
        return ThresholdSearch() if self.is_binary else None

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        """Writes a run-length table for a `.csv`; else a folder of PNGs with the mask values of the training data."""
        labels, order = self.facts.labels, self.facts.extra.get("run_order")
        if output.lower().endswith(".csv"):
            if not (self.is_binary or order):
                raise UserError(
                    f"--output: a run-length table holds two classes, and this model has {len(labels)}. Give a folder."
                )
            rows = (
                {"id": example["id"]}
                | ({} if self.is_binary else {"class": labels[index]})
                | {"rle_mask": run_length.encode(row["mask"] == index, order or "columns")}
                for example, row in results
                for index in range(1, max(2, len(labels)))
            )
            writers.write_table(output, rows)
            return
        values = (
            data.values
            if isinstance(data, ImageMasks)
            else MaskValues({label: [index] for index, label in enumerate(labels)} or None)
        )
        for example, row in results:
            files.write(os.path.join(output, f"{example['id']}.png"), encode_png(values.encode(row["mask"], labels)))


def _coarse(mask: tf.Tensor, logits: tf.Tensor, stride: int) -> tf.Tensor:
    """The mask at the centre of each of the logits' cells; void where the network padded the image."""
    margins = [
        [0, cells * stride - side] for cells, side in zip(dimensions(logits)[1:3], dimensions(mask)[1:3], strict=True)
    ]
    return tf.pad(mask, [[0, 0], *margins, [0, 0]], constant_values=-1)[:, stride // 2 :: stride, stride // 2 :: stride]
