from decimal import Decimal

from workbench import record


@record("rates.jsonl")
def rate(currency):
    return Decimal("1.05")
