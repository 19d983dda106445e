"""What runs beside Estimator's training loop: saving, steering, retention, resuming and progress."""
