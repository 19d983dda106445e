# yaml-language-server: $schema=../estimator_kit.schema.json
# Linear evaluation on whole images, with a new random crop in every epoch.
extends: supervised.yaml
model: {class: LinearEval, hub_module: runs/rotation, pool: max, fresh_augmentation: true}
data:
  transforms:
    - {class: ResizeShorterSide, size: 256}
    - {class: Crop, size: 224}
batch_size: 512
epochs: 70
learning_rate:
  warmup_epochs: 0
  schedule: {at_epochs: [30, 50]}
update: {l2: 0}
evaluation: {batch_size: 32, every_epochs: 10}
