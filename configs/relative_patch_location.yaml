# yaml-language-server: $schema=estimator_kit.schema.json
# Pretrains on telling where a patch lies relative to the central one.
extends: rotation.yaml
model:
  class: RelativePatchLocation
  encoder: {class: VGG, units: [1, 1, 1, 1], width: 32, dense_units: 0}
  embed_dim: 64
  head_units: 256
data:
  transforms:
    - {class: Resize, size: 42}
    - FlipLeftRight
    - {class: Patches, jitter: 2}
epochs: 3
