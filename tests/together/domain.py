"""A small bank, its changes, and what each makes of a history. Nothing here uses `wb`."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

NAMES = ["Canaria Quistgaard", "Serinus Vanterpool", "Fringilla Oyelaran"]
STREETS = ["Zwergfinkenweg 17", "Girlitzallee 230"]
CANARIES = [word for text in NAMES + STREETS for word in text.split() if not word.isdigit()]
PERSONAL_FIELDS = ("name", "street")

# By kind, each field's type. A list is an enum.
FIRST_RELEASE = {
    "Opened.v1": {"name": str, "currency": ["EUR", "CHF"]},
    "Paid.v1": {"euros": int},
    "Took.v1": {"cents": int},
    "Fined.v1": {"cents": int},
    "Booked.v1": {"cents": int, "fee": int},
    "Street.v1": {"street": str},
    "City.v1": {"city": str},
    "Ping.v1": {},
}
# What an event adds to its account, as an expression that Python and JavaScript both read.
AMOUNTS = {
    "Opened.v1": "0",
    "Paid.v1": "data['euros'] * 100",
    "Paid.v2": "data['cents']",
    "Took.v1": "-data['cents']",
    "Refunded.v1": "-data['cents']",
    "Fined.v1": "-data['cents']",
    "Booked.v1": "data['cents'] - data['fee']",
    "Credited.v1": "data['cents']",
    "Charged.v1": "-data['fee']",
}


class Fact(NamedTuple):
    account: int
    kind: str
    data: dict

    @property
    def type(self):
        return self.kind.rpartition(".v")[0]

    @property
    def version(self):
        return int(self.kind.rpartition(".v")[2])


HISTORY = [
    Fact(0, "Opened.v1", {"name": NAMES[0], "currency": "CHF"}),
    Fact(1, "Opened.v1", {"name": NAMES[1], "currency": "EUR"}),
    Fact(0, "Paid.v1", {"euros": 31}),
    Fact(1, "Booked.v1", {"cents": 7000, "fee": 150}),
    Fact(0, "Street.v1", {"street": STREETS[0]}),
    Fact(1, "Ping.v1", {}),
    Fact(0, "City.v1", {"city": "Zürich"}),
    Fact(2, "Opened.v1", {"name": NAMES[2], "currency": "EUR"}),
    Fact(1, "Took.v1", {"cents": 420}),
    Fact(0, "Fined.v1", {"cents": 50_000}),
    Fact(1, "Paid.v1", {"euros": 52}),
    Fact(2, "Fined.v1", {"cents": 300}),
    Fact(0, "Booked.v1", {"cents": 900, "fee": 0}),
    Fact(1, "Street.v1", {"street": STREETS[1]}),
    Fact(1, "City.v1", {"city": "Graz"}),
    Fact(0, "Ping.v1", {}),
    Fact(0, "Took.v1", {"cents": 65}),
]


class Change(NamedTuple):
    """The second release. In a step, `rest` is what the framework keeps in a payload beside the fields."""

    old: list[str]
    new: dict[str, dict]
    declaration: str
    python: str = ""
    javascript: str = ""
    becomes: Callable | None = None  # takes a fact and the earlier ones of its account, and returns kinds and payloads
    renumbers: bool = False
    upcaster: str = ""  # an expression of JavaScript: what an old event becomes, and falsy for any other


CHANGES = {
    "upcast": Change(
        ["Paid.v1"],
        {"Paid.v2": {"cents": int}},
        'upcast("@Paid.v1", to="@Paid.v2")',
        'lambda data: {"cents": data["euros"] * 100, **rest(data)}',
        becomes=lambda fact, earlier: [("Paid.v2", {"cents": fact.data["euros"] * 100})],
        upcaster='"euros" in data && { type, data: { cents: data.euros * 100 } }',
    ),
    "context": Change(
        ["Paid.v1"],
        {"Paid.v2": {"cents": int, "currency": ["EUR", "CHF"]}},
        'upcast("@Paid.v1", to="@Paid.v2", needs=["@Opened"])',
        'lambda data, context: {"cents": data["euros"] * 100, '
        '"currency": context.earlier("@Opened")["currency"], **rest(data)}',
        becomes=lambda fact, earlier: [
            ("Paid.v2", {"cents": fact.data["euros"] * 100, "currency": earlier[0].data["currency"]})
        ],
    ),
    "lookup": Change(
        ["Paid.v1"],
        {"Paid.v2": {"cents": int, "band": ["low", "high"]}},
        'upcast("@Paid.v1", to="@Paid.v2", lookups=["bands"])',
        'lambda data, context: {"cents": data["euros"] * 100, '
        '"band": context.lookup("bands", data["euros"], default={"band": "low"})["band"], **rest(data)}',
        becomes=lambda fact, earlier: [
            ("Paid.v2", {"cents": fact.data["euros"] * 100, "band": "high" if fact.data["euros"] == 52 else "low"})
        ],
    ),
    "rename": Change(
        ["Took.v1"],
        {"Refunded.v1": {"cents": int}},
        'rename("@Took.v1", to="@Refunded.v1")',
        becomes=lambda fact, earlier: [("Refunded.v1", fact.data)],
        upcaster='type === "Took" && { type: "Refunded", data }',
    ),
    "split": Change(
        ["Booked.v1"],
        {"Credited.v1": {"cents": int}, "Charged.v1": {"fee": int}},
        'split("@Booked.v1", into=["@Credited.v1", "@Charged.v1"])',
        'lambda data: [("@Credited.v1", {"cents": data["cents"], **rest(data)}), '
        '("@Charged.v1", {"fee": data["fee"], **rest(data)})]',
        upcaster='type === "Booked" && '
        '[{ type: "Credited", data: { cents: data.cents } }, { type: "Charged", data: { fee: data.fee } }]',
        becomes=lambda fact, earlier: [
            ("Credited.v1", {"cents": fact.data["cents"]}),
            ("Charged.v1", {"fee": fact.data["fee"]}),
        ],
        renumbers=True,
    ),
    "merge": Change(
        ["Street.v1", "City.v1"],
        {"Moved.v1": {"street": str, "city": str}},
        'merge(["@Street.v1", "@City.v1"], into="@Moved.v1", discards=REST)',
        "lambda street, city: {**street, **city}",
        "(street, city) => ({ ...street, ...city })",
        lambda fact, earlier: [("Moved.v1", earlier[-1].data | fact.data)] if fact.kind == "City.v1" else [],
        renumbers=True,
    ),
    "drop": Change(
        ["Ping.v1"],
        {},
        'drop("@Ping.v1", reason="noise")',
        becomes=lambda fact, earlier: [],
        renumbers=True,
        upcaster='type === "Ping" && []',
    ),
}


def migrated(history, change):
    result = []
    for at, fact in enumerate(history):
        if fact.kind in change.old:
            earlier = [other for other in history[:at] if other.account == fact.account]
            result += [Fact(fact.account, kind, data) for kind, data in change.becomes(fact, earlier)]
        else:
            result.append(fact)
    return result


def repaired(history):
    """One fine was stored a hundred times too large."""

    def is_wrong(fact):
        return fact.type == "Fined" and fact.data["cents"] > 9999

    return [fact._replace(data={"cents": fact.data["cents"] // 100}) if is_wrong(fact) else fact for fact in history]


def balances(history):
    found = Counter()
    for fact in history:
        found[fact.account] += eval(AMOUNTS.get(fact.kind, "0"), {"data": fact.data})
    return dict(found)


def overwritten(history, accounts):
    """Return a history without the personal values of some accounts."""

    def without_values(fact):
        gone = dict.fromkeys(fact.data.keys() & PERSONAL_FIELDS, "$wb:forgotten")
        return fact._replace(data=fact.data | gone)

    return [without_values(fact) if fact.account in accounts else fact for fact in history]
