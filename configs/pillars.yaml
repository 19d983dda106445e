# yaml-language-server: $schema=estimator_kit.schema.json
# A narrow pillar network that finds cars in front of the sensor: a few minutes on two cores.
# It runs on generated streets. For KITTI's object folders, add: --set data.root=FOLDER
# It is scored on the frames that it trains on, which shows only that it can fit them.
# To measure detection, use enough frames, RotateScene and: --set evaluation.split=validation
model:
  class: Pillars
  x_range: [0, 64]
  y_range: [-32, 32]
  z_range: [-3, 2]
  grid: 128
  azimuth_range: [-60, 60]
  cylinder_z_range: [-3, 2]
  cylinder_grid: [128, 16]
  max_points: 20000
  point_width: 16
  widths: [32, 64]
  depths: [2, 3]
  strides: [2, 2]
  head_width: 32
  head_depth: 1
  size_prior: [3.9, 1.6, 1.55]
  candidates: 512
  match_iou: 0.5
data:
  class: Kitti
  generate: 400
  transforms:
    - FlipScene
    - JitterPoints
batch_size: 2
train_steps: 1000
optimizer: {class: AdamW, weight_decay: 0.01}
learning_rate: {base: 5e-3, warmup_steps: 50, schedule: Cosine}
update: {moving_average: 0.98, clip_global_norm: 10}
evaluation: {split: train, every_steps: 250, monitor: bev_ap, batch_size: 4}
