# yaml-language-server: $schema=estimator_kit.schema.json
# Kaggle's TGS Salt data, from ImageNet weights: --set data.root=FOLDER (with train/images and train/masks)
# Afterwards: estimator-kit analyze, then predict --input FOLDER/test/images --output submission.csv
model:
  class: ResnetUnet
  encoder: resnet18
  decoder: {class: Unet, widths: [64, 64, 32, 16]}
  flip_average: true
data:
  class: ImageMasks
  root: data/tgs
  holdout: 0.2
  stratify: true
  transforms:
    - {class: Resize, size: 96}
    - FlipLeftRight
batch_size: 16
epochs: 3
optimizer: {class: AdamW, weight_decay: 0.01}
learning_rate: {base: 1.5e-3, warmup_epochs: 0.3, schedule: Cosine}
checkpoint:
  warm_start: {checkpoint_path: hf://timm/resnet18.a1_in1k}
evaluation: {every_epochs: 3, monitor: map_iou, batch_size: 32}
