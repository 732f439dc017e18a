"""A bad batch: the coupon SPRING promised free postage, and the checkout charged it all the same.

Run `wb repair spring-coupon`, and then `wb rebuild orders`.
"""

from decimal import Decimal

from workbench import repair


@repair("spring-coupon", types=["Placed"])
def free_postage(event):
    order = event.data
    if order.get("coupon") == "SPRING":
        order["lines"] = [line for line in order["lines"] if line["sku"] != "POSTAGE"]
        order["total"] = str(sum(line["quantity"] * Decimal(line["price"]) for line in order["lines"]))
