# yaml-language-server: $schema=estimator_kit.schema.json
# The quickest way to a mean_iou of 0.85 on nuclei: a narrow network of three levels, from random weights.
extends: resnetunet_nuclei.yaml
model:
  encoder: {class: ResNet, depth: 10, units: [1, 1], width: 16}
  decoder: {class: Unet, widths: [16, 16]}
  loss: {cross_entropy: 1, lovasz: 0, dice: 1}
data:
  transforms:
    - {class: RandomCrop, size: 64}
    - FlipLeftRight
    - QuarterTurns
batch_size: 16
train_steps: 600
learning_rate: {base: 2e-2}
checkpoint: {save_steps: 600}
