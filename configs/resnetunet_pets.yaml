# yaml-language-server: $schema=estimator_kit.schema.json
# Oxford-IIIT Pet trimaps, from ImageNet weights: --set data.root=FOLDER (with images/ and annotations/)
model: {class: ResnetUnet, encoder: resnet18}
data:
  class: ImageMasks
  root: data/pets
  masks: annotations/trimaps
  splits: {train: annotations/trainval.txt, validation: annotations/test.txt}
  classes: {background: 2, pet: 1, border: 3}
  transforms:
    - {class: Resize, size: 128, method: area}
    - FlipLeftRight
batch_size: 8
epochs: 8
learning_rate: {base: 2e-3, warmup_epochs: 1, schedule: Cosine}
checkpoint:
  warm_start: {checkpoint_path: hf://timm/resnet18.a1_in1k}
evaluation: {every_epochs: 8, monitor: class_mean_iou, batch_size: 16}
