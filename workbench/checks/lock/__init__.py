"""The lock file, which records released schemas and what released steps do."""
