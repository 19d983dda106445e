# yaml-language-server: $schema=estimator_kit.schema.json
# Inception-ResNet-v2, with few units, under a pyramid on all five levels.
extends: resnetunet.yaml
model:
  encoder: {class: InceptionResNetV2, units: [2, 2, 2], width: 0.5, normalization: inception}
  decoder: {class: Pyramid, width: 32, finest_stride: 2}
