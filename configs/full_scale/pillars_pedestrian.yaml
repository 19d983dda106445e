# yaml-language-server: $schema=../estimator_kit.schema.json
# The pedestrian recipe: boxes are predicted at every pillar.
extends: pillars_vehicle.yaml
model: {strides: [1, 2, 2], size_prior: [0.6, 0.8, 1.8], nms_iou: 0.2, match_iou: 0.5}
data: {label: pedestrian}
