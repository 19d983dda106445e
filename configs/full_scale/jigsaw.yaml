# yaml-language-server: $schema=../estimator_kit.schema.json
# Jigsaw with a ResNet-50 twice as wide, on 64-pixel patches.
extends: relative_patch_location.yaml
model:
  class: Jigsaw
  encoder: {class: resnet50, width: 128, stem: unstrided, block_strides: [1, 2, 2, 1], normalization: none}
