"""Sample projects, as files by name, and logs for them: plain data for `builder`."""

from support import closed, event

# Payments. RENUMBERING adds a split, a merge and a drop, so it has every kind of step.
ONE_TO_ONE = {
    "schemas/Opened/v1.json": closed(currency="string"),
    "schemas/Paid/v1.json": closed(euros="integer"),
    "schemas/Paid/v2.json": closed(cents="integer"),
    "schemas/Paid/v3.json": closed(cents="integer", currency="string"),
    "schemas/Took/v1.json": closed(cents="integer"),
    "schemas/Refunded/v1.json": closed(cents="integer"),
    "upcasters/money.py": """
        from workbench import rename, upcast

        @upcast("Paid.v1", to="Paid.v2")
        def in_cents(data):
            return {"cents": data["euros"] * 100}

        @upcast("Paid.v2", to="Paid.v3", needs=["Opened"])
        def with_currency(data, context):
            return {**data, **context.earlier("Opened", default={"currency": "EUR"})}

        refunded = rename("Took.v1", to="Refunded.v1")
    """,
    "projections/total.py": """
        from workbench import Projection

        total = Projection("total", initial=lambda: {"cents": 0})

        @total.on("Paid")
        def paid(state, event):
            state["cents"] += event.data["cents"]

        @total.on("Refunded")
        def refunded(state, event):
            return {"cents": state["cents"] - event.data["cents"]}
    """,
}
RENUMBERING = {
    **ONE_TO_ONE,
    "schemas/Started/v1.json": closed(currency="string", euros="integer"),
    "schemas/Street/v1.json": closed(street="string"),
    "schemas/City/v1.json": closed(city="string"),
    "schemas/Moved/v1.json": closed(street="string", city="string"),
    "schemas/Ping/v1.json": closed(),
    "upcasters/shape.py": """
        from workbench import drop, merge, split

        @split("Started.v1", into=["Opened.v1", "Paid.v1"])
        def opened_and_paid(data):
            return [("Opened.v1", {"currency": data["currency"]}), ("Paid.v1", {"euros": data["euros"]})]

        @merge(["Street.v1", "City.v1"], into="Moved.v1")
        def moved(street, city):
            return {**street, **city}

        pings = drop("Ping.v1", reason="noise")
    """,
}
PLAIN_LOG = [
    event("a", "Opened.v1", {"currency": "CHF"}),
    event("b", "Paid.v1", {"euros": 2}),
    event("a", "Paid.v1", {"euros": 1}, metadata='{"by": "x"}'),
    event("a", "Took.v1", {"cents": 30}),
    event("b", "Paid.v3", {"cents": 5, "currency": "EUR"}),
    event("a", "Paid.v2", {"cents": 7}),
]
MIXED_LOG = [
    event("a", "Started.v1", {"currency": "CHF", "euros": 1}),
    event("b", "Started.v1", {"currency": "GBP", "euros": 2}),
    event("a", "Street.v1", {"street": "s"}),
    event("b", "Paid.v2", {"cents": 5}),
    event("a", "Ping.v1", {}),
    event("a", "City.v1", {"city": "c"}),
    event("a", "Paid.v3", {"cents": 9, "currency": "CHF"}),
    event("c", "Ping.v1", {}),
    event("b", "Ping.v1", {}),
]

# Members, whose events hold personal data.
PERSONAL = {"type": "string", "x-personal": True}
PAYEES = {"type": "string", "x-personal": {"subject": "payee_id"}}
MEMBERS = {
    "workbench.toml": 'store = "events.db"\nkeys = "keys.db"\n[privacy]\nmetadata = ["user.ip"]\n',
    "schemas/Joined/v1.json": closed(name=PERSONAL, plan={"enum": ["basic", "gold"]}),
    "schemas/Joined/v2.json": closed(member=closed(name=PERSONAL), plan={"enum": ["basic", "gold"]}),
    "schemas/Paid/v1.json": closed(cents="integer", payee_id="string", payee_name=PAYEES),
    "upcasters/steps.py": """
        from workbench import upcast

        @upcast("Joined.v1", to="Joined.v2")
        def nested(data):
            return {"member": {"name": data["name"]}, "plan": data["plan"]}
    """,
    "projections/members.py": """
        from workbench import Projection

        members = Projection("members", initial=lambda: {"cents": 0, "payees": []})

        @members.on("Joined")
        def joined(state, event):
            state["name"] = event.data["member"]["name"]

        @members.on("Paid")
        def paid(state, event):
            state["cents"] += event.data["cents"]
            state["payees"].append(event.data["payee_name"])
    """,
}
MEMBERS_LOG = [
    event("ann", "Joined.v1", {"name": "Annika Quist", "plan": "gold"}, metadata='{"user": {"ip": "192.0.2.77"}}'),
    event("bob", "Joined.v2", {"member": {"name": "Roberto Vance"}, "plan": "basic"}),
    event("ann", "Paid.v1", {"cents": 500, "payee_id": "bob", "payee_name": "Roberto Vance"}),
    event("bob", "Paid.v1", {"cents": 70, "payee_id": "ann", "payee_name": "Annika Quist"}),
]

# One step, which adds a field to a payload of any shape.
FLAGS = {
    "schemas/Set/v1.json": {"type": "object", "properties": {"n": {}}},
    "schemas/Set/v2.json": {"type": "object"},
    "upcasters/set.py": """
        from workbench import upcast

        @upcast("Set.v1", to="Set.v2")
        def add(data):
            return {**data, "added": 1}
    """,
}
