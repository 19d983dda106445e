# yaml-language-server: $schema=../estimator_kit.schema.json
# Kakao Brain's ALIGN recipe for Conceptual Captions 3M: EfficientNet-B3 and BERT-mini, both from random weights.
# The root holds img2dataset's TFRecords in train/ and validation/.
model:
  class: Align
  encoder: {class: EfficientNet, variant: 3, normalization: inception}
  bert: {layers: 4, width: 256, vocabulary: hf://google-bert/bert-base-uncased}
  temperature: 1.0
data:
  class: Captions
  root: data/cc3m
  splits: {train: train/*.tfrecord, validation: validation/*.tfrecord}
  transforms:
    - {class: Resize, size: 346}
    - {class: Crop, size: 289}
    - FlipLeftRight
batch_size: 16384
train_steps: 100000
optimizer: {class: LAMB, weight_decay: 1e-5}
learning_rate: {base: 5e-3, warmup_steps: 10000, schedule: Polynomial}
checkpoint: {save_steps: 1000, keep_every_hours: 4}
evaluation: {every_steps: 10000, monitor: mean_recall, batch_size: 256}
runtime: {sync_batch_norm: false}  # the original normalises over groups of 16; here it is over one replica's examples
