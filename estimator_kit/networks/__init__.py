"""Networks and their layers: functions of a `Scope` and tensors, independent of files and of Estimator."""
