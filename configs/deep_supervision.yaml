# yaml-language-server: $schema=estimator_kit.schema.json
# A loss on every decoder level, and a branch that tells whether the mask is empty.
extends: resnetunet.yaml
model: {decoder: {class: DeepSupervision, widths: [128, 64, 32, 32], width: 32}}
