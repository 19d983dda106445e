# Nuclei of the 2018 Data Science Bowl: --set data.root=stage1_train
model: {class: ResnetUnet, encoder: resnet18}
data:
  class: ImageMasks
  root: data/stage1_train
  transforms:
    - {class: RandomCrop, size: 64}
    - FlipLeftRight
    - QuarterTurns
batch_size: 16
train_steps: 600
optimizer: {class: AdamW, weight_decay: 0.01}
learning_rate:
  base: 3e-3
  warmup_steps: 30
  schedule: {class: Cosine}
checkpoint: {save_steps: 150}
evaluation: {monitor: mean_iou, batch_size: 8}
