"""An anonymized copy is of use to the project that made it, and holds no canary."""

import json
import random
import re
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import builder
import pytest
from frameworks.helpers import sample, with_apps
from support import closed, codes, event, passed, sql

from workbench import Event, reports

pytestmark = pytest.mark.slow

MARKED = {"type": "string", "x-personal": True}
PUBLIC = {"type": "string", "x-personal": False}
PEOPLE = 12
RULES = """
    from datetime import datetime
    from decimal import Decimal
    from workbench import Projection

    RATES = {"reduced": 7, "full": 19}
    NAMED = ("canaryvip", "canaryville", "canary@vip.example")
    orders = Projection("orders")
    buyers = Projection("buyers", key=lambda event: event.data["buyer"], initial=dict)

    @orders.on("Placed")
    def placed(state, event):
        data = event.data
        assert event.stream_id == "order-" + data["number"]
        assert Decimal(data["sum"]) == sum(Decimal(line["each"]) * int(line["pieces"]) for line in data["lines"])
        assert datetime.fromisoformat(data["at"]) == event.recorded_at
        assert event.metadata["source"] == "web"
        return {"sum": data["sum"], "rate": RATES[data["tax"]]}

    @buyers.on("Joined")
    def joined(state, event):
        return {"since": event.data["at"]}

    @buyers.on("Placed")
    def bought(state, event):
        assert state["since"] < event.data["at"]
        return state
"""
JOINED = closed(
    buyer="string",
    at="string",
    name=MARKED,
    greeting="string",
    city="string",
    contact="string",
    born=MARKED,
    remark="string",
    plz="string",
    reach="string",
    area="string",
    lat="string",
    iban=MARKED,
    card=MARKED,
)
PLACED = closed(
    number="string",
    buyer="string",
    invoice="string",
    label="string",
    compact="string",
    at="string",
    due="string",
    american="string",
    delivery=MARKED,
    seen="integer",
    paid_at="number",
    by_day={"type": "object", "additionalProperties": {"type": "integer"}},
    sum="string",
    tax="string",
    lines={"type": "array", "items": closed(each="string", pieces="string")},
)
SHOP = {
    "schemas/Joined/v1.json": JOINED,
    "schemas/Placed/v1.json": PLACED,
    "projections/rules.py": RULES,
    "workbench.toml": "",
}


def shop_log():
    chance = random.Random(1)
    events = []
    for person in range(PEOPLE):
        buyer, order = (uuid.UUID(int=chance.getrandbits(128), version=4) for _ in range(2))
        joined = datetime(2024, 3, 1, 9, 30, tzinfo=UTC) + timedelta(days=2 * person)
        events.append(event(f"buyer-{buyer}", "Joined.v1", a_person(person, buyer, joined), recorded_at=str(joined)))
        placed = joined + timedelta(days=1, minutes=1)
        metadata = json.dumps({"source": "web", "at": placed.isoformat(), "agent": "canaryagent"})
        data = an_order(person, buyer, order, placed)
        events.append(event(f"order-{order}", "Placed.v1", data, recorded_at=placed.isoformat(), metadata=metadata))
    return events


def a_person(person, buyer, joined):
    return {
        "buyer": str(buyer),
        "at": joined.isoformat(),
        "name": "canaryvip" if person == 0 else f"Canaryname {'abcdefghijkl'[person]}",
        "greeting": "canaryvip",
        "city": "canaryville",
        "contact": "canary@vip.example",
        "born": str(date(1970 + person, 5, 17)),
        "remark": "7531975" if person else "canary",
        "plz": f"753{person:02}",
        "reach": f"49151753197{person}",
        "area": "0753" if person else "75",
        "lat": "47.753197",
        "iban": "DE89 3704 0044 0532 0130 00",
        "card": "4111111111111111",
    }


def an_order(person, buyer, order, placed):
    return {
        "number": str(order),
        "buyer": str(buyer),
        "invoice": f"invoice/{order}",
        "label": f"canary{'abcdefghijkl'[person]}-{order}",
        "compact": order.hex.upper(),
        "at": placed.isoformat(),
        "due": str(placed.date() + timedelta(14)),
        "american": placed.strftime("%m/%d/%Y"),
        "delivery": (placed + timedelta(3)).strftime("%d.%m.%Y %H:%M"),
        "seen": int(placed.timestamp()) * 1000,
        "paid_at": placed.timestamp() + 0.25,
        "by_day": {str(placed.date()): 1},
        "sum": str(Decimal("19.90") * (person + 1)),
        "tax": ("reduced", "full")[person % 2],
        "lines": [{"each": "19.90", "pieces": str(person + 1)}],
    }


def copied_events(store):
    rows = sql(store, "SELECT stream_id, data, metadata, recorded_at FROM events ORDER BY position")
    return [
        {"stream_id": stream, **json.loads(data), "metadata": json.loads(metadata or "{}"), "recorded_at": time}
        for stream, data, metadata, time in rows
    ]


def assert_no_canary(folder, report):
    texts = [reports.render(report, format).replace(str(folder.root), "") for format in reports.FORMATS]
    texts.append(folder.bytes("safe.db").decode("latin-1"))
    assert not re.search("canary|753197", " ".join(texts), re.IGNORECASE)


def times_of(order):
    """Each time of an order, as its distance from the time of recording."""
    times = [
        *map(datetime.fromisoformat, (order["at"], order["due"], order["metadata"]["at"], *order["by_day"])),
        datetime.strptime(order["american"], "%m/%d/%Y"),
        datetime.strptime(order["delivery"], "%d.%m.%Y %H:%M"),
        datetime.fromtimestamp(order["seen"] / 1000, UTC),
        datetime.fromtimestamp(order["paid_at"], UTC),
    ]
    return [time.replace(tzinfo=UTC) - datetime.fromisoformat(order["recorded_at"]) for time in times]


def moved_by(old, new, field):
    return datetime.fromisoformat(old[field]) - datetime.fromisoformat(new[field])


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("WB_ANONYMIZE_SECRET", "the same in every run")


@pytest.mark.parametrize("stream_ids", [False, True])
def test_amounts_codes_links_and_intervals_stay(folder, database, stream_ids):
    original = copied_events(builder.make_store(folder.root / "plain.db", shop_log()))
    folder.store = database
    report = passed(folder.write(SHOP).fill(shop_log()).anonymize(stream_ids=stream_ids))
    assert "The project replays the copy." in report.summary
    assert_no_canary(folder, report)
    copy = copied_events(folder.root / "safe.db")

    for old, new, buyer in zip(original[1::2], copy[1::2], copy[::2], strict=True):
        assert [new[field] for field in ("sum", "tax", "lines")] == [old[field] for field in ("sum", "tax", "lines")]
        assert (new["stream_id"] != old["stream_id"]) == stream_ids
        assert uuid.UUID(new["number"]).version == 4
        assert new["invoice"] == f"invoice/{new['number']}"
        assert new["label"].endswith(new["number"])
        assert new["compact"] == uuid.UUID(new["number"]).hex.upper()
        assert buyer["stream_id"] == f"buyer-{new['buyer']}"
        assert moved_by(old, new, "at") > timedelta(30)
        assert times_of(new) == times_of(old)
        assert moved_by(new, buyer, "at") == timedelta(days=1, minutes=1)

    people = list(zip(original[::2], copy[::2], strict=True))
    assert len({moved_by(old, new, "at") for old, new in people}) > PEOPLE / 2
    for old, new in people:
        assert not [field for field in JOINED["properties"] if field != "buyer" and new[field] == old[field]]
        # Whoever works the offset out, as from an event's position, still has no birthday.
        assert moved_by(old, new, "born") > moved_by(old, new, "at")
    iban = copy[0]["iban"].replace(" ", "")
    assert int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1
    digits = [int(digit) * (2 - at % 2) for at, digit in enumerate(copy[0]["card"])]
    assert sum(digit // 10 + digit % 10 for digit in digits) % 10 == 0


def test_a_time_that_stays_gives_no_marked_time_away(folder):
    schema = closed(booked=PUBLIC, seen="string", visit=MARKED, until="string", opens="string")
    time = "2024-01-01T12:00:00+00:00"
    old = {"booked": time, "seen": time, "visit": time, "until": "9999-12-31", "opens": "09:30"}
    passed(folder.write({"schemas/Booked/v1.json": schema}).fill([event("s", "Booked.v1", old)]).anonymize())
    (new,) = copied_events(folder.root / "safe.db")
    assert [new[field] for field in ("booked", "recorded_at", "until", "opens")] == [time, time, "9999-12-31", "09:30"]
    assert len({time, new["seen"], new["visit"]}) == 3


def test_a_birthday_that_no_schema_declares_or_that_is_another_subjects(folder):
    child = {"type": "string", "x-personal": {"subject": "child_id"}}
    folder.write({"schemas/Named/v1.json": closed(child_id="string", since=child)})
    recent = {"a": "2023-12-01", "b": "2023-12-02", "c": "2023-12-03", "d": "2023-12-04"}
    events = [event("s", "Loose", {**recent, "x": "1984-02-29", "dateOfBirth": "2023-11-01"})]
    events += [event(stream, "Named.v1", {"child_id": "c-7", "since": "2001-02-03"}) for stream in ("t", "u")]
    passed(folder.fill(events).anonymize())
    loose, one, other = folder.payloads(folder.root / "safe.db")
    pairs = zip(json.loads(events[0]["data"]).values(), loose.values(), strict=True)
    *offsets, adult, baby = [date.fromisoformat(old) - date.fromisoformat(new) for old, new in pairs]
    assert len(set(offsets)) == 1
    assert adult == baby > offsets[0]
    assert one == other


def test_a_number_that_reads_as_a_time_may_be_an_amount_or_a_phone(folder):
    old = {"amount_due": 1704110400, "reach": 1712345678, "secret": 1712345679, "day": 20240131}
    schema = closed(amount_due="integer", reach="integer", secret={"x-personal": True}, day="integer")
    folder.write({"schemas/Seen/v1.json": schema})
    passed(folder.fill([event("s", "Seen.v1", old, recorded_at="2024-01-31T00:00:00Z")]).anonymize())
    (new,) = copied_events(folder.root / "safe.db")
    assert new["amount_due"] == old["amount_due"]
    assert (old["reach"] - new["reach"]) % 86_400 and (old["secret"] - new["secret"]) % 86_400
    assert date.fromisoformat(str(new["day"])) == datetime.fromisoformat(new["recorded_at"]).date() < date(2024, 1, 1)


def test_counted_ids_follow_their_streams_and_amounts_do_not(folder):
    schema = closed(own="integer", friend_id="integer", payee="string", other="string", quantity="integer")
    schema["properties"] |= {name: {"type": "string"} for name in ("pieces", "ward", "part")}
    events = []
    for number in range(1, 21):
        friend = number % 20 + 1
        data = {"own": number, "friend_id": friend, "payee": str(friend), "other": f"cart:{friend}", "quantity": number}
        data |= {"pieces": str(number % 3 + 1), "ward": f"canary-{number % 3 + 1}", "part": "xYz_abc-9k"}
        events.append(event(f"user-{number}", "Met.v1", data))
    events.append(event("cart-xYz_abc-9k", "Made", {}))
    passed(folder.write({"schemas/Met/v1.json": schema}).fill(events).anonymize(stream_ids=True))
    *copy, cart = copied_events(folder.root / "safe.db")
    assert cart["stream_id"].endswith(copy[0]["part"])
    assert [new["pieces"] for new in copy[:4]] == ["2", "3", "1", "2"]
    assert [new["quantity"] for new in copy] == list(range(1, 21)) != [new["own"] for new in copy]
    for new, friend in zip(copy, [*copy[1:], copy[0]], strict=True):
        assert new["stream_id"] == f"user-{new['own']}"
        id = friend["own"]
        assert [new["friend_id"], new["payee"], new["other"]] == [id, str(id), f"cart:{id}"]

    passed(folder.anonymize("same-ids.db"))
    first = folder.payloads(folder.root / "same-ids.db")[0]
    assert [first[field] for field in ("own", "payee", "other", "part")] == [1, "2", "cart:2", "xYz_abc-9k"]
    assert "canary" not in first["ward"]


def test_one_amount_that_equals_a_marked_number_does_not_cost_the_others(folder):
    events = [event(f"s{cents}", "Paid.v1", {"cents": cents, "zip": "10115"}) for cents in range(10100, 10140)]
    passed(folder.write({"schemas/Paid/v1.json": closed(cents="integer", zip=MARKED)}).fill(events).anonymize())
    kept = {new["cents"] - at for at, new in enumerate(folder.payloads(folder.root / "safe.db")) if at != 15}
    assert kept == {10100}
    assert folder.payloads(folder.root / "safe.db")[15]["cents"] != 10115


def test_what_a_step_moves_into_a_marked_field_is_replaced_with_upcast_and_keys(folder):
    step = """
        from workbench import upcast

        DIETS = {"canarykosher": "K"}

        @upcast("Seen.v1", to="Seen.v2", discards=["name"], narrows=["food"])
        def marked(data):
            return {"diet": DIETS.get(data["food"], "?"), "kilos": float(data["mass"]), "fee": data["fee"]}
    """
    files = {
        "workbench.toml": 'keys = "keys.db"',
        "schemas/Seen/v1.json": closed(food="string", mass="string", fee="string", name=MARKED),
        "schemas/Seen/v2.json": closed(diet=MARKED, kilos={"type": "number", "x-personal": True}, fee="string"),
        "upcasters/seen.py": step,
    }
    old = {"food": "canarykosher", "mass": "75.3197", "fee": "2.50", "name": "Canary"}
    folder.write(files).fill([event("t", "Seen.v2", {"diet": "canaryvegan", "kilos": 1.5, "fee": "1.00"})]).encrypt()
    folder.append(Event("s", "Seen", old, 1), 1)
    assert_no_canary(folder, passed(folder.anonymize(upcast=True)))
    assert [(new["fee"], new["diet"] != "K") for new in folder.payloads(folder.root / "safe.db")] == [
        ("1.00", True),
        ("2.50", True),
    ]


NEEDY = """
    from pathlib import Path
    from workbench import Projection

    KNOWN = (Path(__file__).parents[1] / "known.txt").read_text().split()
    stock = Projection("stock")
    sold = Projection("sold", key=lambda event: "all", initial=list)

    @stock.on("Sold")
    def checked(state, event):
        assert event.data["mail"].endswith("@corp.example")
        return [KNOWN.index(event.data["lines"][0]["sku"]), KNOWN.index(event.metadata["tenant"])]

    @sold.on("Sold")
    def in_order(state, event):
        assert state < [event.data["batch"][0]] == [KNOWN[2 + len(state)]]
        return [event.data["batch"][0]]
"""


def advice_of(report):
    return [finding.message for finding in report.findings if finding.code == "needs-real-value"]


def test_a_copy_that_does_not_replay_is_refused_with_advice_that_works(folder):
    def schema(sku, batch, mail):
        return closed(lines={"type": "array", "items": closed(sku=sku)}, batch=batch, mail=mail, note="string")

    files = {"projections/stock.py": NEEDY, "known.txt": "AX-1 north p q"}
    data = {"lines": [{"sku": "AX-1"}], "mail": "canary@corp.example", "note": "canary"}
    metadata = json.dumps({"tenant": "north"})
    folder.write({**files, "schemas/Sold/v1.json": schema("string", "string", MARKED)})
    folder.fill([event(f"s{batch}", "Sold.v1", {**data, "batch": batch * 3}, metadata=metadata) for batch in "pq"])

    refused = folder.anonymize()
    assert "cannot replay" in refused.summary
    assert not (folder.root / "safe.db").exists()
    assert_no_canary(folder, refused)
    batch, sku, mail, tenant = advice_of(refused)
    assert "'batch' of Sold.v1" in batch
    assert "'lines[].sku' of Sold.v1" in sku and 'mark it `"x-personal": false`' in sku
    assert "'mail' of Sold.v1" in mail and "`pattern`" in mail
    assert 'add "tenant" to `keep_metadata` under [privacy]' in tenant

    mended = schema(PUBLIC, PUBLIC, MARKED | {"pattern": r"@corp\.example$"})
    folder.write({"schemas/Sold/v1.json": mended, "workbench.toml": '[privacy]\nkeep_metadata = ["tenant"]'})
    assert_no_canary(folder, passed(folder.anonymize()))


MODELS = """
    from datetime import date, datetime, time, timedelta
    from decimal import Decimal
    from pydantic import UUID4, BaseModel, Field, HttpUrl, model_validator

    class Booked(BaseModel):
        trip: UUID4
        guest: str = Field(json_schema_extra={"x-personal": True})
        page: HttpUrl
        voucher: str
        nights: Decimal
        start: datetime
        end: date
        breakfast: time
        stay: timedelta

        @model_validator(mode="after")
        def makes_sense(self):
            assert self.end - self.start.date() == self.stay == timedelta(int(self.nights))
            assert sum(map(ord, self.voucher)) == 390
            return self
"""


def test_a_model_that_rejects_the_copy_gets_advice_that_works(folder):
    data = {"trip": str(uuid.uuid4()), "guest": "Canary", "page": "https://canary.example/a", "voucher": "NNNNN"}
    data |= {"nights": "2", "start": "2024-02-28T15:00:00", "end": "2024-03-01", "breakfast": "08:00:00", "stay": "P2D"}
    folder.write({"workbench.toml": 'store = "events.db"\nmodels = "trips"', "trips.py": MODELS})
    folder.fill([event("s", "Booked.v1", data)])
    passed(builder.typed(folder.root, "schemas"))
    passed(builder.typed(folder.root, "lock"))

    refused = builder.typed(folder.root, "copy safe.db --anonymize")
    assert codes(refused) == ["model-rejects", "needs-real-value"]
    (advice,) = advice_of(refused)
    assert "'voucher' of Booked.v1" in advice
    mark, command = re.findall("`(.+?)`", advice)
    folder.edit("trips.py", "voucher: str", f"voucher: str = {mark}")
    passed(builder.typed(folder.root, command.removeprefix("wb ")))
    assert_no_canary(folder, passed(builder.typed(folder.root, "copy safe.db --anonymize")))


def test_the_copy_of_a_store_that_does_not_replay_is_written_and_does_not_pass(folder):
    folder.write({"schemas/Seen/v1.json": closed(name=MARKED)})
    folder.fill([event("s", "Seen.v1", {"nam": "name"}), event("t", "Seen.v1", {"name": "Canary"})])
    report = folder.anonymize()
    assert (codes(report), report.counts["events_written"]) == (["invalid-event"], 2)
    assert "fails on the same streams in the original" in report.summary
    assert "name" not in folder.payloads(folder.root / "safe.db")[0].values()


@pytest.mark.parametrize("options", ["", "--stream-ids --upcast"])
def test_an_application_of_the_eventsourcing_library_keeps_its_balances(tmp_path, options):
    sample("eventsourcing", tmp_path)
    with_apps(tmp_path, "bank_app.py")
    (tmp_path / "workbench.toml").write_text('store = "events.db"\napp = "bank_app:Bank"', encoding="utf-8")
    if options:
        passed(builder.typed(tmp_path, "init"))
    report = passed(builder.typed(tmp_path, f"copy safe.db --anonymize {options}"))
    different = {field["path"] for field in report.details["fields_different"]}
    assert "owner.name" in different
    assert "balance_cents" not in different
    assert b"@example" not in (tmp_path / "safe.db").read_bytes()
    passed(builder.typed(tmp_path, "replay --store safe.db"))
