"""Models that learn a representation of whole images, and the linear classifiers that measure one."""
