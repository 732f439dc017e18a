"""A file for each command. Only these build reports."""
