"""A file for each database engine. Any subclass of `Database` in this folder is found by its `schemes`."""
