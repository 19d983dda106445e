# yaml-language-server: $schema=estimator_kit.schema.json
# Nuclei of the 2018 Data Science Bowl, from random weights: --set data.root=stage1_train
# From ImageNet weights, add: --set checkpoint.warm_start.checkpoint_path=hf://timm/resnet18.a1_in1k
model: {class: ResnetUnet, encoder: resnet18, loss: {cross_entropy: 1, lovasz: 0.5}}
data:
  class: ImageMasks
  root: data/stage1_train
  transforms:
    - {class: RandomCrop, size: 96}
    - FlipLeftRight
    - QuarterTurns
batch_size: 8
train_steps: 400
optimizer: {class: AdamW, weight_decay: 0.01}
learning_rate:
  base: 4e-3
  warmup_steps: 30
  schedule: {class: Cosine}
checkpoint: {save_steps: 100}
evaluation: {monitor: mean_iou, batch_size: 8}
