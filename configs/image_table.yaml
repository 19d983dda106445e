# yaml-language-server: $schema=estimator_kit.schema.json
# A small VGG that learns a label, several labels or numbers from a table of 32x32 pictures.
# It runs on generated shapes. For a folder with a table and its images, add: --set data.root=FOLDER
model:
  class: Supervised
  encoder: {class: VGG, units: [1, 1, 1, 1], width: 32, dense_units: 0}
data:
  class: ImageTable
  generate: 2000
  transforms:
    - {class: Resize, size: 32}
batch_size: 64
epochs: 14
optimizer: {class: AdamW, weight_decay: 0.1}
learning_rate: {base: 5e-3, warmup_epochs: 1, schedule: Polynomial}
evaluation: {every_epochs: 2, batch_size: 128}
