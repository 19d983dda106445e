"""A run's output for people: the terminal, the log file, TensorBoard and `report.html`."""
