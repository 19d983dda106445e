# A pre-activation ResNet under a U-Net.
extends: resnetunet.yaml
model: {encoder: {class: resnet18, version: 2}}
