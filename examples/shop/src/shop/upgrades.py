"""How the shop reads its old events."""

from decimal import Decimal


def in_euros(old):
    return {"kind": "Placed.v2", "email": old["email"], "total": Decimal(old["cents"]) / 100}


def with_lines_and_country(old, context):
    customer = context.lookup("customers", old["email"], default={"country": None})
    return {**old, "kind": "Placed.v3", "lines": [], "country": customer["country"]}
