"""Canaries of every JSON type, at marked places in random schemas, turn up in nothing that `wb` writes."""

import json
import random
import re

import builder
import pytest
from support import closed, codes, event, passed, wb

from workbench import reports
from workbench.commands.hidden_ids import without_personal_ids

MARK = {"x-personal": True}
VIEWS = """
    from workbench import Projection

    seen = Projection("seen")
    seen.on("Seen")(lambda state, event: {"copy": event.data, "n": %d})
    by_login = Projection("by_login", key=lambda event: event.data["login"])
    by_login.on("Seen")(lambda state, event: {"n": %d})
"""


def canary(rng, person):
    """Return a schema, and a value of it that only this person has. A boolean is known by its field's name."""
    word, digits = f"canary{person}{rng.choice('xyz')}", f"7531{ord(person)}{rng.randrange(10, 99)}"
    return rng.choice(
        [
            ({"type": "string"}, word),
            ({"type": "integer"}, int(digits)),
            ({"type": "number"}, float(f"{digits}.25")),
            ({"type": "array", "items": {"type": "string"}}, [word]),
            ({"type": "object", "additionalProperties": {"type": "integer"}}, {word: int(digits)}),
            (closed(flag="boolean"), {"flag": True}),
        ]
    )


def planted(rng, person, definitions, depth=0):
    """Return a schema with a marked place somewhere inside, and a payload that has a canary there."""
    if depth == 3 or rng.random() < 0.25:
        schema, value = canary(rng, person)
        return schema | MARK, value
    schema, value = planted(rng, person, definitions, depth + 1)
    definitions[name := f"d{len(definitions)}"] = schema
    return rng.choice(
        [
            (closed(inner=schema), {"inner": value}),
            ({"type": "array", "items": schema}, [value]),
            ({"$ref": f"#/$defs/{name}"}, value),
            ({"anyOf": [{"type": "null"}, schema]}, value),
            ({"type": "object", "additionalProperties": schema}, {"home": value}),
        ]
    )


def people(folder, seed):
    """Write a project whose step moves the marked values. The second person's stream is named after their login."""
    events = []
    for person in "abc":
        rng, definitions = random.Random(seed), {}
        (first, one), (second, two) = (planted(rng, person, definitions) for _ in range(2))
        login = f"canarylogin{person}"
        events.append(event(login if person == "b" else f"s{person}", "Seen.v1", {"p": one, "q": two, "login": login}))
    login = {"type": "string"} | MARK
    step = 'upcast("Seen.v1", to="Seen.v2")(lambda d: {"moved": {"r": d["p"]}, "q": d["q"], "login": d["login"]})'
    files = {
        "workbench.toml": 'store = "events.db"\nkeys = "keys.db"',
        "schemas/Seen/v1.json": closed(p=first, q=second, login=login) | {"$defs": definitions},
        "schemas/Seen/v2.json": closed(moved=closed(r=first), q=second, login=login) | {"$defs": definitions},
        "upcasters/steps.py": f"from workbench import upcast\nstep = {step}",
        "projections/views.py": VIEWS % (1, 1),
    }
    return folder.write(files).fill([*events, event("canaryloginb", "Seen.v2", {"q": two})][: 3 + seed % 2])


def assert_clean(text):
    assert not re.search(r"canary|7531\d{4}|flag\W{1,6}true", text, re.IGNORECASE), text


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_no_canary_is_written_unasked(folder, tmp_path_factory, seed):
    people(folder, seed)
    truth = tmp_path_factory.mktemp("truth") / "states.jsonl"
    states = [{"projection": "seen", "key": key, "state": {"copy": 0}} for key in ("sa", "canaryloginb", "sc")]
    truth.write_text(
        "\n".join(map(json.dumps, [*states, {"projection": "by_login", "key": "canarylogina", "state": 2}]))
    )
    written = [builder.inspect(folder), folder.replay(against=truth), folder.replay(against=truth, show_values=True)]
    written += [folder.verify(), builder.explain(folder, "canaryloginb"), builder.accept(folder, against=truth)]
    written += [folder.migrate(dry_run=True, show_values=True), folder.anonymize("safe.jsonl", upcast=True)]
    assert not written[1].ok and all(it.ok for it in written[5:])
    folder.encrypt().edit("projections/views.py", 'event.data["login"]', "event.stream_id")
    refused = folder.forget("canaryloginb")
    assert codes(refused) == ["plaintext-in-events"]
    for report in (*written, refused, passed(folder.forget("sa")), builder.history(folder)):
        for format in reports.FORMATS:
            assert_clean(
                reports.render(without_personal_ids(folder.load(), report), format).replace(str(folder.root), "")
            )
    for name in ("workbench.accepted.json", "safe.jsonl"):
        assert_clean((folder.root / name).read_text())
    assert not re.search(rb"canary(login)?a|753197", folder.bytes("*.db*"))
    assert "canarya" not in json.dumps(folder.states_by_key("seen"))


@pytest.mark.slow
def test_changes_hide_personal_keys_and_explain_takes_an_alias(folder, tmp_path_factory):
    base = people(builder.ProjectFolder(tmp_path_factory.mktemp("base")), 0)
    people(folder, 0).write({"projections/views.py": VIEWS % (2, 2)})
    compared = wb(folder.root, "compare", "--base", base.root, "--changes", "changes.csv")
    changes = (folder.root / "changes.csv").read_text()
    assert_clean(compared.text + changes)
    assert "seen,sa," in changes
    explained = wb(folder.root, "explain", re.findall(r"seen,(personal-\w+)", changes)[0])
    assert explained.report["counts"]["events_read"] == 1
    assert_clean(explained.text)
