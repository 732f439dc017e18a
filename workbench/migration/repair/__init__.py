"""A repair as a source of changes. It is rehearsed, applied and rolled back as a migration is."""
