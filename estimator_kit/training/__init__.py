"""What runs beside Estimator's training loop: saving, plateau decay, retention, resuming and progress."""
