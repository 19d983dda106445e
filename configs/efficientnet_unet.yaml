# yaml-language-server: $schema=estimator_kit.schema.json
# EfficientNet-B0 under a U-Net.
extends: resnetunet.yaml
model: {encoder: {class: EfficientNet, variant: 0}}
