"""Replaying a log through the chain and the projections: observing, computing and judging, never acting."""
