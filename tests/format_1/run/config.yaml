imports: []
seed: 0
model:
  class: ResnetUnet
  encoder:
    class: ResNet
    normalization: imagenet
    depth: 10
    units:
    - 1
    width: 4
    stem: standard
    last_relu: true
    version: 1
  decoder:
    class: Unet
    widths:
    - 4
    convolutions: 1
  loss:
    cross_entropy: 0.5
    lovasz: 0.5
  empty_image_weight: 1.0
  threshold: 0.5
  min_area: 0
  flip_average: false
  tile: 1024
  tile_overlap: 128
data:
  class: ImageMasks
  transforms:
  - FlipLeftRight
  class_weights: {}
  holdout: 0.3
  fold: 1
  split_seed: 0
  root: /format_1/data
  stratify: false
  images: images
  masks: masks
  void: []
batch_size: 4
train_steps: 30
optimizer:
  class: AdamW
  weight_decay: 0.01
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
learning_rate:
  base: 0.03
  warmup_from: 0.0
  schedule:
    class: Constant
  multipliers: {}
  plateau:
    patience: 1
    factor: 0.8
    threshold: 0.0
    cooldown: 0
    floor: 0.0
update:
  accumulate: 1
  l2: {}
  decay_norms_and_biases: false
  no_decay: []
  freeze: []
  moving_average: 0.5
checkpoint:
  save_steps: 15
  keep: 1
  max_unscored: 50
evaluation:
  mode: inline
  at_start: false
  split: validation
  monitor: loss
  directions: {}
export:
  checkpoint: best
runtime:
  strategy: auto
  precision: float32
  sync_batch_norm: true
  xla: false
  use_tpu: true
  tpu:
    name: local
    iterations_per_loop: 100
  peer_timeout_seconds: 20.0
  run_config: {}
hooks: []
