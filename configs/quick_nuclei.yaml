# yaml-language-server: $schema=estimator_kit.schema.json
# The quickest way to a mean_iou of 0.85 on nuclei: the stem and first unit of an ImageNet ResNet-18.
extends: resnetunet_nuclei.yaml
model:
  encoder: {class: ResNet, depth: 18, units: [1]}
  decoder: {class: Unet, widths: [16]}
  loss: {cross_entropy: 1, lovasz: 0, dice: 1}
data:
  transforms:
    - {class: RandomCrop, size: 64}
    - FlipLeftRight
    - QuarterTurns
batch_size: 16
train_steps: 180
learning_rate: {base: 2e-2, warmup_steps: 10, multipliers: {encoder: 0.2}}
checkpoint:
  save_steps: 180
  warm_start: {checkpoint_path: hf://timm/resnet18.a1_in1k, var_init: encoder}
