# yaml-language-server: $schema=estimator_kit.schema.json
# Scores a finished align.yaml run on a folder for each class, without training: zero-shot and k-NN accuracy.
# Add: --set data.root=FOLDER
extends: align.yaml
model: {prompts: ["a {}", "a picture of a {}"]}
data:
  class: ImageFolders
  generate: 400
  validate_on: test
  transforms:
    - {class: Resize, size: 32, method: area}
train_steps: 0
checkpoint:
  warm_start: {checkpoint_path: runs/align}
evaluation: {monitor: zero_shot_accuracy}
export: {checkpoint: none}
