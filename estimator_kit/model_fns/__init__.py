"""Model classes. One base turns each into Estimator's `model_fn`."""
