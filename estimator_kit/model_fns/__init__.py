"""The base class of models, and one folder for each task. `estimator/specs.py` turns a model into a `model_fn`."""
