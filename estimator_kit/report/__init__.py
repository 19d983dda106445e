"""What a run tells its user: the terminal, the log file, TensorBoard and `report.html`."""
