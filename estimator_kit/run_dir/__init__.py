"""What a run keeps on disk, and the decisions that follow from its records."""
