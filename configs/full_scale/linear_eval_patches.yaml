# yaml-language-server: $schema=../estimator_kit.schema.json
# Linear evaluation of a module that was trained on patches.
extends: linear_eval.yaml
model: {hub_module: runs/jigsaw, merge_patches: avg}
data:
  transforms:
    - {class: ResizeShorterSide, size: 224}
    - {class: Crop, size: 192}
    - Patches
