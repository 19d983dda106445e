# yaml-language-server: $schema=../estimator_kit.schema.json
# The ImageNet recipes here follow Kolesnikov, Zhai and Beyer, "Revisiting Self-Supervised Visual
# Representation Learning" (2019). They read train-NNNNN-of-01024 and validation-NNNNN-of-00128.
model: {class: Supervised, encoder: {class: resnet50, version: 2, normalization: inception}}
data:
  class: Records
  root: data/imagenet
  classes: 1000
  transforms:
    - {class: InceptionPreprocess, size: 224}
batch_size: 256
epochs: 90
optimizer: {class: SGD, momentum: 0.9}
learning_rate:
  base: 0.1
  reference_batch_size: 256
  warmup_epochs: 5
  schedule: {class: Step, at_epochs: [30, 60, 80]}
update: {l2: 1e-4}
checkpoint: {save_seconds: 600, keep_every_hours: 4}
evaluation: {every_epochs: 1, monitor: top1_accuracy}
