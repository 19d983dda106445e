# yaml-language-server: $schema=estimator_kit.schema.json
# A pre-activation ResNet under a U-Net.
extends: resnetunet.yaml
model: {encoder: {class: resnet18, version: 2}}
