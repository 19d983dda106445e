# yaml-language-server: $schema=../estimator_kit.schema.json
# The recipe for COYO-700M: EfficientNet-B7 and BERT-base.
extends: align_cc3m.yaml
model:
  encoder: {variant: 7}
  bert: {layers: 12, width: 768}
data: {root: data/coyo}
batch_size: 65536
train_steps: 300000
learning_rate: {base: 2e-3, warmup_steps: 40000}
