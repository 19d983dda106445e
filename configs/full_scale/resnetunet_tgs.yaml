# yaml-language-server: $schema=../estimator_kit.schema.json
# The published TGS Salt recipe: a ResNet-50 pyramid under AMSGrad. It is meant for a GPU.
model: {class: ResnetUnet, encoder: resnet50, decoder: {class: Pyramid, width: 128}, flip_average: true}
data:
  class: ImageMasks
  root: data/tgs
  stratify: true
  transforms:
    - FlipLeftRight
    - {class: RandomBrightness, amount: 0.1}
    - {class: RandomZoom, amount: 0.25}
    - {class: Pad, size: 128, min_padding: 5}
batch_size: 20
train_steps: 12800
optimizer: {class: AMSGrad, beta2: 0.99, epsilon: 1e-4}
learning_rate:
  base: 8e-4
  schedule: {class: Exponential, decay_steps: 800, factor: 0.8}
  multipliers: {encoder: 0.1}
update:
  l2: {encoder: 1e-4, decoder: 1e-8}
checkpoint:
  save_steps: 800
  warm_start: {checkpoint_path: hf://timm/resnet50.a1_in1k}
evaluation: {monitor: map_iou}
