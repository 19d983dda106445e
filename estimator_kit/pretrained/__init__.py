"""Finds published weights, and knows other libraries' names for them."""
