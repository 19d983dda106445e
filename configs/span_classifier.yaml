# yaml-language-server: $schema=estimator_kit.schema.json
# Fine-tunes a two-layer BERT to label spans of text: under half a minute on two cores for 2,000 of them.
# It runs on generated sentences. For a folder with train.tsv, dev.tsv and labels.txt, add: --set data.root=FOLDER
model: {class: SpanClassifier, max_length: 64}
data: {class: Spans, generate: 600}
batch_size: 32
epochs: 4
optimizer: {class: AdamW, weight_decay: 0.01, epsilon: 1e-6}
learning_rate: {base: 3e-4, warmup_epochs: 0.4, schedule: Polynomial}
checkpoint:
  warm_start: {checkpoint_path: hf://google/bert_uncased_L-2_H-128_A-2}
evaluation: {every_epochs: 1, monitor: accuracy, batch_size: 256}
