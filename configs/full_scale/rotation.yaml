# yaml-language-server: $schema=../estimator_kit.schema.json
# Rotation with a RevNet-50 four times as wide.
extends: supervised.yaml
model: {class: Rotation, encoder: {class: RevNet, width: 256, normalization: inception}}
data:
  transforms:
    - {class: InceptionPreprocess, size: 224}
    - Rotations
batch_size: 64
epochs: 35
learning_rate:
  schedule: {at_epochs: [15, 25]}
evaluation: {monitor: accuracy, batch_size: 16}
