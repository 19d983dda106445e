"""Networks: plain functions of a `Scope` and tensors, which know nothing of configs, files or Estimator."""
