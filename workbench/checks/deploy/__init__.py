"""Whether two releases can read what each other writes. A function that takes a project runs in its worker."""
