# yaml-language-server: $schema=estimator_kit.schema.json
# Pretrains on telling how nine patches were shuffled.
extends: relative_patch_location.yaml
model:
  class: Jigsaw
  encoder: {class: VGG, units: [1, 1, 1, 1], width: 32, dense_units: 0}
  embed_dim: 64
  head_units: 256
