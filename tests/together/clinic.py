"""A project with a marked value of every JSON type, and code that computes much from them."""

import hashlib
import html
import re

from support import closed, event, make_store, write

MARK = {"x-personal": True}
PEOPLE = {
    "patient-1": ("Quillfeather", "53817.25", 7531904, "zoster", "1961-07-23"),
    "patient-2": ("Thistlewood", "64928.75", 7532815, "rubella", "1974-11-05"),
    "line-7533726": ("Marrowgate", "91736.50", 7533726, "zoster", "1988-02-17"),
}
CANARIES = [
    *(str(value) for person in PEOPLE.values() for value in person),
    *(name[::-1] for name, *_ in PEOPLE.values()),
    *(hashlib.md5(name.encode()).hexdigest()[:12] for name, *_ in PEOPLE.values()),
    *(salary.replace(".", "") for _, salary, *_ in PEOPLE.values()),  # in cents
    *(str(int(float(salary) / 12)) for _, salary, *_ in PEOPLE.values()),
    *(str(phone * 3) for _, _, phone, *_ in PEOPLE.values()),
    "hazelnut",
    "sisterkin",
    "173.625",
    "2061",
    "2074",
    "2088",
]
# A boolean, or a word of the code, is known only by the field that it stands in.
TELLING = r"\b(smoker|contagious|senior|band|blocked)\b[^\w(]{1,14}(true|false|upper|lower)|\bletters\b[^\w(]{1,14}\d\d"

PERSON = {
    "name": {"type": "string"} | MARK,
    "salary": {"type": "string"} | MARK,
    "phone": {"type": "integer"} | MARK,
    "diagnosis": {"type": "string"} | MARK,
    "born": {"type": "string", "format": "date"} | MARK,
    "height": {"type": "number"} | MARK,
    "smoker": {"type": "boolean"} | MARK,
    "allergies": {"type": "array", "items": {"type": "string"}} | MARK,
    "kin": {"type": "object", "additionalProperties": {"type": "integer"}} | MARK,
    "ward": {"enum": ["east", "west"]},
}
VIEWS = """
    import hashlib
    import logging
    import os
    import sys
    from decimal import Decimal

    import sqlalchemy as sa

    from workbench import Projection, SqlProjection

    EDITION = {edition}
    BLOCKED = {{bytes.fromhex("546869737465776f6f64").decode()}}
    log = logging.getLogger("clinic")
    log.addHandler(logging.StreamHandler(sys.stdout))

    def notify(**arguments):
        raise AssertionError("it is stubbed")

    def computed(data):
        cents = int(Decimal(data["salary"]) * 100)
        return {{
            "cents": cents * EDITION if EDITION == 1 else 0,
            "monthly": cents // 1200 if EDITION == 2 else 0,
            "backwards": data["name"][::-1] * EDITION,
            "digest": hashlib.md5(data["name"].encode()).hexdigest()[:24 * EDITION],
            "tripled": data["phone"] * 3 * EDITION,
            "centenary": int(data["born"][:4]) + 100 if EDITION == 1 else None,
            "contagious": (data["diagnosis"] == "zoster") == (EDITION == 1),
            "senior": (data["born"] < "1950") == (EDITION == 1),
            "band": ["lower", "upper"][(cents > 900_000_000) == (EDITION == 1)],
            "blocked": (data["name"] in BLOCKED) == (EDITION == 1),
            "letters": len(data["name"]) * EDITION,
        }}

    files = Projection("files", lambda: {{"paid": Decimal(0)}})

    @files.on("Admitted")
    def admitted(state, event):
        state.update(computed(event.data), copy=event.data, ward=event.data["ward"])
        print("admitted to", event.data["ward"], event, state)
        log.warning("no consent from %s", event.data["name"])
        sys.__stderr__.buffer.write(event.data["salary"].encode() + b"\\n")
        os.write(2, event.data["name"].encode())
        notify(to=event.data["name"], cents=int(Decimal(event.data["salary"]) * 100), ward=event.data["ward"])

    @files.on("Billed")
    def billed(state, event):
        if event.data["amount"] == "0.13":
            raise ValueError(f"unlucky {{event.data['amount']}} for {{state}}")
        state["paid"] += Decimal(event.data["amount"]) * EDITION
        state["due"] = event.data["due"]
        state["invoice"] = event.data["invoice"]

    by_diagnosis = Projection("by_diagnosis", key=lambda event: event.data["diagnosis"])
    by_diagnosis.on("Admitted")(lambda state, event: {{"last": computed(event.data)}})

    rows = sa.Table(
        "salaries",
        sa.MetaData(),
        sa.Column("name", sa.String(40), primary_key=True),
        sa.Column("cents", sa.Integer),
        sa.Column("edition", sa.Integer),
    )
    salaries = SqlProjection("salaries", tables=[rows])

    @salaries.on("Admitted")
    def insert(session, event):
        cents = int(Decimal(event.data["salary"]) * 100) * EDITION
        session.execute(rows.insert().values(name=event.data["name"], cents=cents, edition=EDITION))
"""
FILES = {
    "schemas/Admitted/v1.json": closed(person=closed(**PERSON)),
    "schemas/Admitted/v2.json": closed(**PERSON),
    "schemas/Billed/v1.json": closed(amount="string", due="string", invoice="string", remark="string"),
    "upcasters/steps.py": """
        from workbench import upcast

        @upcast("Admitted.v1", to="Admitted.v2", down=lambda data: {"person": data})
        def flat(data):
            print(data)
            return data["person"]
        """,
    "repairs/fix.py": """
        from workbench import repair

        @repair("fix", types=["Admitted", "Billed"])
        def fix(event):
            print(event)
            if event.type == "Billed":
                event.data["amount"] = "19.90"
            elif event.stream_id == "patient-1":
                event.data["salary"] = "91736.50"
        """,
}


def bill(stream_id, amount="199.00"):
    data = {"amount": amount, "due": "2024-05-31", "invoice": "INV-2041", "remark": "freely typed"}
    return event(stream_id, "Billed.v1", data)


def events():
    for stream_id, (name, salary, phone, diagnosis, born) in PEOPLE.items():
        person = {"name": name, "salary": salary, "phone": phone, "diagnosis": diagnosis, "born": born}
        person |= {"height": 173.625, "smoker": True, "allergies": ["hazelnut"], "kin": {"sisterkin": 2}}
        yield event(stream_id, "Admitted.v1", {"person": person | {"ward": "east"}})
        yield bill(stream_id)


def make(root, store, edition=2, more_events=None):
    """Write the project. It fills the store unless `more_events` is None."""
    if more_events is not None:
        make_store(store, [*events(), *more_events])
    config = f"store = '{store}'\n[stubs]\n'projections.views:notify' = 'mute'\n"
    return write(root, FILES | {"workbench.toml": config, "projections/views.py": VIEWS.format(edition=edition)})


def assert_clean(text, has_stand_ins=False):
    """A stand-in for a boolean is true or false, whatever is stored."""
    random_names = r"\S*(pytest-\d+|test_[0-9a-f]{32})\S*|\b[0-9a-f]{32}\b|personal-[0-9a-f]{10}"
    text = re.sub(random_names, "", html.unescape(text))
    leaks = re.finditer(
        "|".join([*map(re.escape, CANARIES), *([] if has_stand_ins else [TELLING])]), text, re.IGNORECASE
    )
    found = [text[max(leak.start() - 60, 0) : leak.end() + 20] for leak in leaks]
    assert not found, found
