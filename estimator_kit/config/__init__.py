"""Options, YAML, merging, patterns and imports. Nothing here loads TensorFlow."""
