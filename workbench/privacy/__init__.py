"""Marked fields: hiding, anonymizing and encrypting them."""
