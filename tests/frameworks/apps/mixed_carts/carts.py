"""Tells wb what `carts.mjs` offers. Steps in Python and in JavaScript make one chain."""

from workbench import Program, upcast

node = Program(["node", "carts.mjs"])

carts = node.projection(
    "carts",
    on=[
        "ShoppingCartOpened",
        "ProductItemAdded",
        "ProductItemRemoved",
        "ShoppingCartConfirmed",
        "ShoppingCartCancelled",
    ],
)

price_in_cents = upcast("ProductItemAdded.v2", to="ProductItemAdded.v3")(node.function("priceInCents"))


@upcast("ProductItemAdded.v1", to="ProductItemAdded.v2")
def nested_item(data):
    return {"cartId": data.pop("cartId"), "productItem": data}


@upcast("ProductItemRemoved.v1", to="ProductItemRemoved.v2")
def one_at_a_time(data):
    return {**data, "quantity": 1}


@upcast("ShoppingCartOpened.v1", to="ShoppingCartOpened.v2")
def client_with_email(data):
    client = {"id": data.pop("clientId"), "email": None}
    return {**data, "client": client}
