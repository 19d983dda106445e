"""Models that read text through BERT."""
