# yaml-language-server: $schema=estimator_kit.schema.json
# A hypercolumn decoder with scSE gates.
extends: resnetunet.yaml
model: {decoder: {class: Hypercolumn, widths: [128, 64, 32, 32], width: 32}}
