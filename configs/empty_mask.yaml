# yaml-language-server: $schema=estimator_kit.schema.json
# Tells whether an image's mask is empty. Use it as: predict --model_dir SEGMENTER --gate THIS_RUN
extends: resnetunet.yaml
model: {class: EmptyMask, encoder: resnet18}
evaluation: {monitor: accuracy}
