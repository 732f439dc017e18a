"""Projections, written in Python or as programs in other languages."""
