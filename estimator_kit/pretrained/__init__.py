"""Finds pretrained weights, and maps other libraries' variable names to the kit's."""
