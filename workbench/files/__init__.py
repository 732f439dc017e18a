"""Reading users' text and CSV files, and keeping our own files private."""
