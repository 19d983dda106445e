# yaml-language-server: $schema=estimator_kit.schema.json
# Linear classifiers on every endpoint of a frozen module: by default, the result of rotation.yaml.
# For another, add: --set model.hub_module=RUN_OR_MODULE
model: {class: LinearEval, hub_module: runs/rotation, pool: adaptive_avg, max_features: 2048}
data:
  class: ImageFolders
  generate: 2000
  validate_on: test
  transforms:
    - {class: Resize, size: 32}
batch_size: 256
epochs: 20
optimizer: {class: AdamW, weight_decay: 1.0}
learning_rate: {base: 2e-3, schedule: Cosine}
evaluation: {every_epochs: 10, monitor: top1_accuracy, batch_size: 128}
export: {checkpoint: latest}
