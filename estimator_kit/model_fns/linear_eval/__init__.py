"""Linear evaluation: classifiers on the features of a frozen module."""
