# yaml-language-server: $schema=estimator_kit.schema.json
# Matches small pictures with their captions, by a four-layer network and a two-layer BERT: under a minute on two cores.
# It runs on generated shapes. For a folder with captions.csv, add: --set data.root=FOLDER
model:
  class: Align
  encoder: {class: VGG, units: [1, 1, 1, 1], width: 32, dense_units: 0}
  embed_dim: 128
  max_length: 32
  temperature: 0.1
data:
  class: Captions
  generate: 1000
  holdout: 0.1
  transforms:
    - {class: Resize, size: 32, method: area}
    - {class: RandomShift, pixels: 2}
batch_size: 128
epochs: 20
optimizer: {class: AdamW, weight_decay: 0.05}
learning_rate: {base: 3e-3, warmup_epochs: 1, schedule: Polynomial, multipliers: {bert: 0.2}}
checkpoint:
  warm_start: {checkpoint_path: hf://google/bert_uncased_L-2_H-128_A-2}
evaluation: {every_epochs: 5, monitor: mean_recall}
