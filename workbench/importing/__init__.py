"""Importing a user's modules, and collecting what they define."""
