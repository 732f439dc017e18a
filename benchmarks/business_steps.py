"""Twenty correct steps of the kinds that businesses write, each with its schemas and its inverse."""

from datetime import UTC, datetime
from decimal import Decimal

TEXT, WHOLE, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
COUNT = {"type": "integer", "minimum": 0, "maximum": 1_000_000}
PRICE = {"type": "number", "minimum": 0, "maximum": 1_000_000, "multipleOf": 0.01}
NUMBER, TIME = {"type": "number"}, {"type": "string", "format": "date-time"}
STEPS = []  # each is a function, its inverse, its two schemas, and what it declares


def record(optional=(), **fields):
    required = [name for name in fields if name not in optional]
    return {"type": "object", "properties": fields, "required": required, "additionalProperties": False}


def many(items):
    return {"type": "array", "items": items}


def one_of(*members, **more):
    return {"enum": list(members), **more}


def step(old, new, down, **declared):
    return lambda function: STEPS.append((function, down, old, new, declared))


@step(
    record(sku=TEXT, price=PRICE), record(sku=TEXT, cents=WHOLE), lambda d: {"sku": d["sku"], "price": d["cents"] / 100}
)
def price_in_cents(d):
    return {"sku": d["sku"], "cents": round(d["price"] * 100)}


@step(
    record(amount={"type": "string", "pattern": r"^-?[0-9]{1,7}\.[0-9]{2}$"}),
    record(amount_cents=WHOLE, currency=one_of("EUR", "USD", default="EUR")),
    lambda d: {"amount": f"{Decimal(d['amount_cents']) / 100:.2f}"},
)
def decimal_text_in_cents(d):
    return {"amount_cents": int(Decimal(d["amount"]) * 100), "currency": "EUR"}


@step(
    record(from_account=TEXT, to_account=TEXT, cents=COUNT),
    record(source=TEXT, target=TEXT, cents=COUNT),
    lambda d: {"from_account": d["source"], "to_account": d["target"], "cents": d["cents"]},
)
def transfer_renamed(d):
    return {"source": d["from_account"], "target": d["to_account"], "cents": d["cents"]}


@step(
    record(street=TEXT, city=TEXT, zip=TEXT, name=TEXT),
    record(name=TEXT, address=record(street=TEXT, city=TEXT, postal_code=TEXT)),
    lambda d: {**d["address"], "zip": d["address"]["postal_code"], "name": d["name"]},
)
def address_nested(d):
    return {"name": d["name"], "address": {"street": d["street"], "city": d["city"], "postal_code": d["zip"]}}


@step(
    record(status=one_of("N", "P", "S", "C")),
    record(status=one_of("new", "paid", "shipped", "cancelled")),
    lambda d: {"status": d["status"][0].upper()},
)
def status_spelled_out(d):
    return {"status": {"N": "new", "P": "paid", "S": "shipped", "C": "cancelled"}[d["status"]]}


@step(
    record(placed_at=TIME, order=TEXT),
    record(placed_at_utc=TIME, order=TEXT),
    lambda d: {"placed_at": d["placed_at_utc"], "order": d["order"]},
)
def time_in_utc(d):
    return {"placed_at_utc": datetime.fromisoformat(d["placed_at"]).astimezone(UTC).isoformat(), "order": d["order"]}


@step(
    record(created_ms={"type": "integer", "minimum": 0, "maximum": 4_000_000_000_000}),
    record(created_at=TIME),
    lambda d: {"created_ms": round(datetime.fromisoformat(d["created_at"]).timestamp() * 1000)},
)
def epoch_as_time(d):
    return {"created_at": datetime.fromtimestamp(d["created_ms"] / 1000, UTC).isoformat()}


@step(
    record(lines=many(record(sku=TEXT, qty=COUNT, price=PRICE))),
    record(items=many(record(sku=TEXT, quantity=COUNT, unit_cents=WHOLE))),
    lambda d: {"lines": [{"sku": i["sku"], "qty": i["quantity"], "price": i["unit_cents"] / 100} for i in d["items"]]},
)
def order_lines(d):
    return {
        "items": [{"sku": i["sku"], "quantity": i["qty"], "unit_cents": round(i["price"] * 100)} for i in d["lines"]]
    }


@step(
    record(email={"type": "string", "format": "email"}, newsletter=FLAG),
    record(
        email={"type": "string", "format": "email"}, consents=record(newsletter=FLAG, sms=FLAG | {"default": False})
    ),
    lambda d: {"email": d["email"], "newsletter": d["consents"]["newsletter"]},
    narrows=["email"],
)
def consents(d):
    return {"email": d["email"].lower(), "consents": {"newsletter": d["newsletter"], "sms": False}}


@step(
    record(["quantity", "note"], sku=TEXT, quantity=COUNT | {"default": 1}, note=TEXT),
    record(sku=TEXT, quantity=COUNT, note={"type": ["string", "null"]}),
    lambda d: d,
)
def quantity_required(d):
    return {"sku": d["sku"], "quantity": d.get("quantity", 1), "note": d.get("note")}


@step(
    record(active=FLAG, user=TEXT),
    record(state=one_of("active", "suspended"), user=TEXT),
    lambda d: {"active": d["state"] == "active", "user": d["user"]},
)
def flag_as_state(d):
    return {"state": "active" if d["active"] else "suspended", "user": d["user"]}


@step(
    record(cents=WHOLE),
    record(cents=WHOLE | {"minimum": 0}, direction=one_of("debit", "credit")),
    lambda d: {"cents": -d["cents"] if d["direction"] == "debit" else d["cents"]},
)
def sign_as_direction(d):
    return {"cents": abs(d["cents"]), "direction": "debit" if d["cents"] < 0 else "credit"}


@step(
    record(weight_kg=NUMBER | {"minimum": 0, "maximum": 1000, "multipleOf": 0.001}, length_cm=COUNT),
    record(weight_grams=WHOLE, length_mm=WHOLE),
    lambda d: {"weight_kg": d["weight_grams"] / 1000, "length_cm": d["length_mm"] // 10},
)
def parcel_units(d):
    return {"weight_grams": round(d["weight_kg"] * 1000), "length_mm": d["length_cm"] * 10}


@step(
    record(duration_minutes=COUNT, room=TEXT),
    record(duration_seconds=WHOLE, room=TEXT),
    lambda d: {"duration_minutes": d["duration_seconds"] / 60, "room": d["room"]},
)
def booking_in_seconds(d):
    return {"duration_seconds": d["duration_minutes"] * 60, "room": d["room"]}


@step(
    record(discount_percent={"type": "integer", "minimum": 0, "maximum": 100}, code=TEXT),
    record(discount_rate=NUMBER, code=TEXT),
    lambda d: {"discount_percent": round(d["discount_rate"] * 100), "code": d["code"]},
)
def percent_as_rate(d):
    return {"discount_rate": d["discount_percent"] / 100, "code": d["code"]}


@step(
    record(["phone"], phone=TEXT, fax=TEXT, name=TEXT),
    record(phones=many(TEXT), name=TEXT),
    lambda d: {"name": d["name"], **dict(zip(["phone"], d["phones"], strict=False))},
    discards=["fax"],
)
def phone_as_list(d):
    return {"phones": [d["phone"]] if "phone" in d else [], "name": d["name"]}


@step(
    record(customer=COUNT, tags=many(TEXT)),
    record(customer_id=TEXT, labels=many(record(name=TEXT))),
    lambda d: {"customer": int(d["customer_id"].removeprefix("cus_")), "tags": [it["name"] for it in d["labels"]]},
)
def prefixed_id(d):
    return {"customer_id": "cus_" + str(d["customer"]), "labels": [{"name": tag} for tag in d["tags"]]}


@step(
    record(lat=NUMBER | {"minimum": -90, "maximum": 90}, lon=NUMBER | {"minimum": -180, "maximum": 180}),
    record(position=record(latitude=NUMBER, longitude=NUMBER)),
    lambda d: {"lat": d["position"]["latitude"], "lon": d["position"]["longitude"]},
)
def position(d):
    return {"position": {"latitude": d["lat"], "longitude": d["lon"]}}


@step(
    record(net_cents=COUNT, tax_cents=COUNT, schema_version=WHOLE),
    record(net_cents=COUNT, tax_cents=COUNT, gross_cents=WHOLE, schema_version=WHOLE),
    lambda d: {"net_cents": d["gross_cents"] - d["tax_cents"], "tax_cents": d["gross_cents"] - d["net_cents"]},
)
def gross_added(d):
    return {**d, "gross_cents": d["net_cents"] + d["tax_cents"], "schema_version": 2}


@step(
    record(stock={"type": "object", "additionalProperties": WHOLE}),
    record(stock=many(record(warehouse=TEXT, units=WHOLE))),
    lambda d: {"stock": {it["warehouse"]: it["units"] for it in d["stock"]}},
)
def map_as_list(d):
    return {"stock": [{"warehouse": name, "units": units} for name, units in d["stock"].items()]}
