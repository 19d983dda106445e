# yaml-language-server: $schema=estimator_kit.schema.json
# A feature pyramid whose levels each predict every pixel.
extends: resnetunet.yaml
model: {decoder: {class: Pyramid, width: 64}}
