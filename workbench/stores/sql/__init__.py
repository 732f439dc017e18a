"""Databases. Statements are SQLAlchemy Core, and all that differs between engines is in `dialects/`."""
