# yaml-language-server: $schema=estimator_kit.schema.json
# A ResNet-18 U-Net that finds salt in generated seismic-like images: about a minute on two cores.
# For your own folder of images/ and masks/, add: --set data.root=FOLDER
model: {class: ResnetUnet, encoder: resnet18}
data:
  class: ImageMasks
  generate: 600
  transforms:
    - {class: Pad, size: 64}
    - FlipLeftRight
batch_size: 16
train_steps: 200
optimizer: {class: AdamW, weight_decay: 0.01}
learning_rate:
  base: 3e-3
  warmup_steps: 20
  schedule: {class: Cosine}
  plateau: {patience: 2, factor: 0.8}
checkpoint: {save_steps: 50}
evaluation: {monitor: map_iou, batch_size: 64}
