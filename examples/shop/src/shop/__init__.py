"""A small shop that keeps its orders as events."""
