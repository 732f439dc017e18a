"""Streams of events, and projects whose schemas allow any object."""

from support import write

from workbench import Event

OPEN = {"type": "object"}


def stream(*events, first=1, id="a"):
    return [
        Event(id, kind.partition(".v")[0], data, int(kind.partition(".v")[2]), sequence, sequence * 10)
        for sequence, (kind, data) in enumerate(events, first)
    ]


def project_with(root, steps, *kinds):
    schemas = {f"schemas/{kind.replace('.v', '/v')}.json": OPEN for kind in kinds}
    return write(root, {"workbench.toml": "", **schemas, "upcasters/steps.py": f"from workbench import *\n{steps}"})
