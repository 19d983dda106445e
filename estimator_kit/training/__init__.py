"""What runs beside Estimator's training loop: saving, plateau decay, retention and progress."""
