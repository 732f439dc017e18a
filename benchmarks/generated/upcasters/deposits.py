from workbench import upcast


@upcast("Deposited.v1", to="Deposited.v2")
def in_cents(data):
    return {"cents": data["euros"] * 100, "reference": data["reference"]}


@upcast("Deposited.v2", to="Deposited.v3")
def in_euros(data):
    return {**data, "currency": "EUR"}
