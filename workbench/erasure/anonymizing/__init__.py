"""Anonymized copies: survey the whole log, decide once for each field, replace the values, and replay the result."""
