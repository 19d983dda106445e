# yaml-language-server: $schema=estimator_kit.schema.json
# The quickest way to a class_mean_iou of 0.74 on pets: three blocks of an ImageNet ResNet-18, the first two frozen.
extends: resnetunet_pets.yaml
model:
  encoder: {class: ResNet, depth: 18, units: [2, 2, 2]}
  decoder: {class: Unet, widths: [64, 32, 16]}
  loss: {cross_entropy: 1, lovasz: 0, dice: 1}
epochs: 6
learning_rate: {base: 1e-2, warmup_epochs: 0.5, multipliers: {encoder: 0.1}}
update: {freeze: 'encoder/(stem|block[12])'}
checkpoint:
  warm_start: {var_init: encoder}
evaluation: {every_epochs: 6}
