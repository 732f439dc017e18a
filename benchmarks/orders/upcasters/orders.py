from workbench import upcast


@upcast("OrderPlaced.v1", to="OrderPlaced.v2")
def with_currency(data):
    return {**data, "total": {"amount": data["total"], "currency": "EUR"}}


@upcast("OrderPlaced.v2", to="OrderPlaced.v3")
def with_channel(data):
    return {**data, "channel": "web"}
