"""Semantic segmentation with an encoder and a decoder."""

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
from estimator_kit.model_fns.segmentation.decoders import SIDE_PREFIX, Decoder, Unet
from estimator_kit.model_fns.segmentation.metrics import ClassIou, ImageIou, ThresholdSearch
from estimator_kit.model_fns.segmentation.tiles import in_tiles
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.layers import dimensions
from estimator_kit.networks.scope import Scope
from estimator_kit.optimization.loss import Loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


def _loss_weights(value: Any) -> Any:
    """Parses the `loss` option into weights by name. For example, `[bce, dice]` gives each a weight of 0.5."""
    weights = value if isinstance(value, dict) else {str(name): 1 / len(as_list(value)) for name in as_list(value)}
    return {"cross_entropy" if name == "bce" else name: scale for name, scale in weights.items()}


LossName = Literal["cross_entropy", "lovasz", "focal", "dice"]


@register
class ResnetUnet(Model):
    """Semantic segmentation with any encoder and decoder; by default a ResNet-18 and a U-Net."""

    targets = ("mask",)
    pictures = ("probabilities",)
    accepts = Accepts(class_weights=True)

    encoder: Encoder = Field("resnet18", validate_default=True)
    """The image encoder."""
    decoder: Decoder = Unet()
    """The decoder, which turns the encoder's feature maps into per-pixel logits."""
    loss: Annotated[dict[LossName, NonNegative], BeforeValidator(_loss_weights)] = {"cross_entropy": 0.5, "lovasz": 0.5}
    """The weight of each loss term. A name, or a list of names, gets equal weights. `bce` means `cross_entropy`."""
    empty_image_weight: NonNegative = 1.0
    """The loss weight of images without foreground. Other images have weight 1."""
    threshold: Fraction = 0.5
    """With two classes, a pixel is foreground if its probability is above this."""
    min_area: NonNegativeInt = 0
    """A predicted mask with fewer foreground pixels than this is cleared."""
    flip_average: bool = False
    """Test-time augmentation: averages the predictions for an image and its left-right mirror image."""
    tile: PositiveInt = 1024
    """Outside training, images with a side longer than this many pixels are predicted in overlapping tiles."""
    tile_overlap: PositiveInt = 128
    """The pixels by which neighbouring tiles overlap. Their predictions are blended there."""

    def conflicts(self) -> dict[str, str]:
        if 2 * self.tile_overlap > self.tile:
            return {"tile_overlap": f"can be at most half of the tile, {self.tile}."}
        return {} if any(self.loss.values()) else {"loss": "needs at least one term with a weight above 0."}

    @property
    def is_binary(self) -> bool:
        return len(self.facts.labels) <= 2

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        """Maps `image`, [batch, height, width, channels], to `logits`, [batch, height, width, 1 or classes]."""
        return self._segment(scope, inputs["image"]) if scope.run.training else self._infer(scope, inputs)

    def _segment(self, scope: Scope, images: tf.Tensor) -> Tensors:
        """Runs the encoder and the decoder, on images padded to a multiple of the largest stride."""
        _, height, width, _ = dimensions(images)
        strides = self.encoder.strides()
        padded = tf.pad(images, [[0, 0], [0, -height % strides[-1]], [0, -width % strides[-1]], [0, 0]])
        by_stride = dict(zip(strides, self.encoder(scope / "encoder", padded).values(), strict=False))
        outputs = self.decoder(scope / "decoder", by_stride, 1 if self.is_binary else len(self.facts.labels))
        return outputs | {"logits": outputs["logits"][:, :height, :width]}

    def _infer(self, scope: Scope, inputs: Tensors) -> Tensors:
        """Computes the logits for evaluation and export, with tiling and `flip_average`."""

        def logits(images: tf.Tensor) -> tf.Tensor:
            return tf.cast(self._segment(scope, images)["logits"], tf.float32)

        def averaged(images: tf.Tensor) -> tf.Tensor:
            plain, mirrored = tf.split(logits(tf.concat([images, images[:, :, ::-1]], 0)), 2)
            return losses.mean_logits(tf.stack([plain, mirrored[:, :, ::-1]]))

        network = averaged if self.flip_average else logits
        return {"logits": in_tiles(network, inputs["image"], self.tile, self.tile_overlap)}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        """Returns the losses on the final logits and, in training only, on the decoder's auxiliary outputs."""
        mask = batch["mask"]
        has_foreground = tf.cast(tf.reduce_any(mask > 0, [1, 2, 3]), tf.float32)
        image_weights = has_foreground + (1 - has_foreground) * self.empty_image_weight
        terms = self._terms(outputs["logits"], mask, image_weights)
        for name, logits in outputs.items():
            if name.startswith(SIDE_PREFIX):
                coarse = _downsample_mask(mask, logits, int(name.removeprefix(SIDE_PREFIX)))
                side_weights = has_foreground if self.decoder.side_losses_skip_empty else image_weights
                for key, (total, weight) in self._terms(logits, coarse, side_weights).items():
                    terms[f"{name}_{key}"] = Loss(self.decoder.side_loss_weight * total, weight)
        if "has_foreground" in outputs:
            entropy = tf.nn.sigmoid_cross_entropy_with_logits(has_foreground, outputs["has_foreground"])
            terms["has_foreground"] = Loss(self.decoder.foreground_loss_weight * entropy, 1.0)
        return terms

    def _terms(self, logits: tf.Tensor, mask: tf.Tensor, image_weights: tf.Tensor) -> dict[str, Loss]:
        """Returns the configured loss terms for one map of logits. `image_weights` is [batch]."""
        logits = tf.reshape(logits, [dimensions(mask)[0], -1, logits.shape[-1]])
        mask = tf.reshape(mask, dimensions(logits)[:2])
        terms: dict[str, Loss] = {}
        for name, scale in self.loss.items():
            if scale:
                total, weight = losses.LOSSES[name](logits, mask, self.facts.class_weights)
                terms[name] = Loss(scale * image_weights * total, image_weights * weight)
        return terms

    def predictions(self, outputs: Tensors) -> Tensors:
        return {"probabilities": losses.probabilities(outputs["logits"])}

    def decide(self, prediction: Row) -> Row:
        probabilities = prediction["probabilities"]
        mask = probabilities[..., 0] > self.threshold if self.is_binary else probabilities.argmax(-1)
        is_kept = np.count_nonzero(mask) >= self.min_area
        return {**prediction, "mask": mask.astype(np.int16) if is_kept else np.zeros(mask.shape, np.int16)}

    def metrics(self) -> list[Metric]:
        return [ImageIou()] if self.is_binary else [ClassIou(self.facts.labels), ImageIou()]

    def export_spec(self) -> ExportSpec:
        return replace(super().export_spec(), adjustable=("threshold", "min_area"))

    def threshold_search(self) -> ThresholdSearch | None:
        """Returns the metric with which `analyze` tunes `threshold` and `min_area`; None with several classes."""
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
        class_indices: dict[str, Any] = {label: [index] for index, label in enumerate(labels)}
        values = data.values if isinstance(data, ImageMasks) else MaskValues(class_indices or None)
        for example, row in results:
            files.write(os.path.join(output, f"{example['id']}.png"), encode_png(values.encode(row["mask"], labels)))


def _downsample_mask(mask: tf.Tensor, logits: tf.Tensor, stride: int) -> tf.Tensor:
    """Samples `mask` at the centre of each cell of `logits`. Cells in the image's padding get -1."""
    (_, rows, columns, _), (_, height, width, _) = dimensions(logits), dimensions(mask)
    padding = [[0, 0], [0, rows * stride - height], [0, columns * stride - width], [0, 0]]
    return tf.pad(mask, padding, constant_values=-1)[:, stride // 2 :: stride, stride // 2 :: stride]
