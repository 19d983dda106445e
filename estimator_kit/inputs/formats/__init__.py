"""Readers and writers of file formats, which all data classes share."""
