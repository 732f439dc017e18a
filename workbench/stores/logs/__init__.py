"""Log files: JSON Lines, exports and CSV."""
