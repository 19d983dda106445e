"""Data classes, which turn files into examples, and the one pipeline that turns examples into batches."""
