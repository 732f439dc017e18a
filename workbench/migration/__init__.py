"""Rehearsing, applying and undoing a rewrite of the log."""
