# yaml-language-server: $schema=estimator_kit.schema.json
# Coarse logits, refined level by level through gates.
extends: resnetunet.yaml
model: {decoder: {class: GatedRefinement, width: 64}}
