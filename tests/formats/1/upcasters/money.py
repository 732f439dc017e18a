from workbench import rename, upcast


@upcast("Paid.v1", to="Paid.v2")
def in_cents(data):
    return {"cents": data["euros"] * 100}


@upcast("Paid.v2", to="Paid.v3", needs=["Opened"])
def with_currency(data, context):
    return {**data, **context.earlier("Opened", default={"currency": "EUR"})}


refunded = rename("Took.v1", to="Refunded.v1")
