# yaml-language-server: $schema=../estimator_kit.schema.json
# Relative patch location with a ResNet-50 twice as wide, on 64-pixel patches.
extends: rotation.yaml
model:
  class: RelativePatchLocation
  encoder: {class: resnet50, width: 128, stem: unstrided, block_strides: [1, 2, 2, 1], normalization: none}
data:
  transforms:
    - {class: Resize, size: 292}
    - {class: RandomGrey, probability: 0.66}
    - {class: Crop, size: 255}
    - {class: Patches, jitter: 21}
    - Standardize
batch_size: 128
update:
  l2: {head: 5e-4, encoder: 1e-4, logits: 1e-4}
evaluation: {batch_size: 8}
