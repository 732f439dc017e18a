"""A module for each database engine. `registry.py` finds it by the scheme of a URL."""
