# yaml-language-server: $schema=estimator_kit.schema.json
# A small VGG that classifies 32x32 pictures: about three minutes on two cores for 10,000 of them.
# It runs on generated shapes. For a folder for each class, add: --set data.root=FOLDER
model:
  class: Supervised
  encoder: {class: VGG, units: [1, 1, 1, 1], width: 32, dense_units: 0}
  label_smoothing: 0.1
data:
  class: ImageFolders
  generate: 2000
  validate_on: test
  transforms:
    - {class: Resize, size: 32}
    - {class: RandomShift, pixels: 2}
    - FlipLeftRight
batch_size: 64
epochs: 14
optimizer: {class: AdamW, weight_decay: 0.1}
learning_rate: {base: 5e-3, warmup_epochs: 1, schedule: Polynomial}
evaluation: {every_epochs: 14, monitor: top1_accuracy, batch_size: 128}
export: {checkpoint: latest}
