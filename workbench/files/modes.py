"""A new file that holds values is for its owner only, since the store may be that private."""

import os

OWNER_ONLY = 0o600


def open_privately(path: str, flags: int) -> int:
    """An `opener` for `open`. A file that exists keeps its mode."""
    return os.open(path, flags, OWNER_ONLY)
