"""Makes each Python that has this folder on its path find files whatever their case, as macOS does by default."""

import builtins
import io
import os
import unicodedata

VOLUME = os.environ["IGNORING_CASE"]  # the folder in which names ignore case
real_listdir = os.listdir


def folded(name):
    return unicodedata.normalize("NFD", name).casefold()


def as_stored(path):
    """Spell each part of a path like the entry that is already there."""
    if not isinstance(path, str | os.PathLike):
        return path
    absolute = os.path.abspath(path)
    if not absolute.startswith(VOLUME + os.sep):
        return path
    stored = VOLUME
    for part in absolute.removeprefix(VOLUME + os.sep).split(os.sep):
        try:
            entries = {folded(entry): entry for entry in real_listdir(stored)}
        except OSError:
            entries = {}
        stored = os.path.join(stored, entries.get(folded(part), part))
    return stored


def ignoring_case(function):
    def call(path=".", *arguments, **options):
        if options.get("dir_fd") is None:
            path = as_stored(path)
        return function(path, *arguments, **options)

    return call


builtins.open = io.open = ignoring_case(io.open)
for name in ("open", "stat", "lstat", "access", "mkdir", "listdir", "scandir"):
    setattr(os, name, ignoring_case(getattr(os, name)))
