from decimal import Decimal

from workbench import Example, rename, upcast


@upcast(
    "MoneyDeposited.v1",
    to="MoneyDeposited.v2",
    # A float would make 1998 cents of this.
    examples=[Example({"euros": "19.99"}, gives={"cents": 1999})],
)
def amount_in_cents(data):
    return {"cents": int(Decimal(data["euros"]) * 100)}


@upcast("MoneyDeposited.v2", to="MoneyDeposited.v3", needs=["AccountOpened"])
def currency_of_the_account(data, context):
    return {**data, "currency": context.earlier("AccountOpened")["currency"]}


@upcast("MoneyDeposited.v3", to="MoneyDeposited.v4")
def there_were_only_branches(data):
    return {**data, "channel": "branch"}


withdrawn = rename("CashTaken.v1", to="MoneyWithdrawn.v1")
