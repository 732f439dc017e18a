from workbench import Example, drop, merge, split, upcast


@split(
    "AccountOpened.v1",
    into=["AccountOpened.v2", "MoneyDeposited.v1"],
    examples=[
        Example(
            {"name": "A. Holder", "email": "a@example.com", "opening_euros": "25.00"},
            gives=[
                ("AccountOpened.v2", {"name": "A. Holder", "email": "a@example.com", "currency": "EUR"}),
                ("MoneyDeposited.v1", {"euros": "25.00"}),
            ],
        )
    ],
)
def opening_balance_is_a_deposit(data):
    return [
        ("AccountOpened.v2", {"name": data["name"], "email": data["email"], "currency": "EUR"}),
        ("MoneyDeposited.v1", {"euros": data["opening_euros"]}),
    ]


@upcast("AccountOpened.v2", to="AccountOpened.v3")
def owner_in_one_place(data):
    return {"owner": {"name": data["name"], "email": data["email"]}, "currency": data["currency"]}


@merge(["StreetChanged.v1", "CityChanged.v1"], into="AddressChanged.v1")
def one_address(street, city):
    return {**street, **city}


pings = drop("AccountPinged.v1", reason="monitoring noise")
