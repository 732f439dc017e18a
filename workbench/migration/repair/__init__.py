"""Planning and rehearsing a repair. It is then applied, and rolled back, as a migration is."""
