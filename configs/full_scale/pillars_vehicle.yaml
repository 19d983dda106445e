# yaml-language-server: $schema=../estimator_kit.schema.json
# The vehicle recipe of Wang et al., "Pillar-based Object Detection for Autonomous Driving" (2020), on Waymo frames.
model: {class: Pillars, nms_iou: 0.7, match_iou: 0.7}
data:
  class: WaymoRecords
  root: data/waymo
  label: vehicle
  transforms: [FlipScene, RotateScene, JitterPoints]
batch_size: 8  # the original takes one frame on each replica
epochs: 75
optimizer: {class: Adam, epsilon: 1e-7}
learning_rate: {base: 3e-3, warmup_epochs: 1, warmup_from: 3e-4, schedule: {class: Cosine, floor: 0.001}}
update: {moving_average: 0.999}
checkpoint: {save_seconds: 600, keep_every_hours: 4}
evaluation: {every_epochs: 1, monitor: 3d_ap}
