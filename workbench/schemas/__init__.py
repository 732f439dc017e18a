"""Schema files: finding them, and validating payloads against them."""
