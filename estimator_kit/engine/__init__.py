"""From a config to Estimator, `RunConfig`, `TrainSpec` and `EvalSpec`, and the hooks that run beside them."""
