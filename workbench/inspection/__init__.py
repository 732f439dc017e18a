"""Getting to know a store: the census of `wb inspect`, and the project that `wb init` makes of it."""
