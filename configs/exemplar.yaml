# yaml-language-server: $schema=estimator_kit.schema.json
# Pretrains on recognising differently cropped and coloured views of one picture.
extends: rotation.yaml
model:
  class: Exemplar
  encoder: {class: VGG, units: [1, 1, 1, 1], width: 32, dense_units: 0}
  embed_dim: 64
data:
  transforms:
    - class: Views
      count: 2
      transforms:
        - {class: InceptionPreprocess, size: 32, min_area: 0.3}
        - {class: RandomGrey, probability: 0.3}
batch_size: 64
epochs: 3
evaluation: {monitor: loss}
