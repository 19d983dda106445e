# yaml-language-server: $schema=../estimator_kit.schema.json
# The defaults of Sampo Pyysalo's bert-span-classifier, with a cased BERT-base.
model: {class: SpanClassifier, max_length: 128}
data: {class: Spans, root: data/spans}
batch_size: 64
epochs: 4
optimizer: {class: AdamW, weight_decay: 0.01, epsilon: 1e-6}
learning_rate: {base: 5e-5, warmup_epochs: 0.4, schedule: Polynomial}
checkpoint:
  warm_start: {checkpoint_path: hf://google-bert/bert-base-cased}
evaluation: {every_epochs: 1, monitor: accuracy}
