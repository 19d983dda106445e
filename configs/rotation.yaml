# yaml-language-server: $schema=estimator_kit.schema.json
# Pretrains on telling quarter turns apart. Measure the result with linear_eval.yaml.
extends: supervised.yaml
model:
  class: Rotation
  encoder: {class: VGG, units: [1, 1, 1, 1], width: 32, dense_units: 0}
data:
  transforms:
    - {class: Resize, size: 32}
    - {class: RandomShift, pixels: 2}
    - FlipLeftRight
    - Rotations
batch_size: 32
epochs: 6
learning_rate: {warmup_epochs: 0.3}
evaluation: {every_epochs: 3, monitor: accuracy, batch_size: 32}
