"""Marked fields: hiding, anonymizing and encrypting them. Applications use `workbench.privacy.vault`."""
