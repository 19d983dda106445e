# yaml-language-server: $schema=../estimator_kit.schema.json
# Exemplar with a ResNet-50 three times as wide.
extends: rotation.yaml
model: {class: Exemplar, encoder: {class: resnet50, width: 192, normalization: none}, margin: 0.5}
data:
  transforms:
    - {class: RandomGrey, probability: 0.66}
    - {class: Views, count: 8, transforms: [{class: InceptionPreprocess, size: 224}]}
    - Standardize
evaluation: {monitor: loss}
