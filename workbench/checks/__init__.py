"""The rules of `wb check-upcasters`, the lock file, and drafting new steps."""
