from workbench import rename, split, upcast


def cents(euros):
    return round(euros * 100)


@split("Create Fine.v1", into=["Create Fine.v2", "Deduct Points.v1"])
def points_are_an_event(data):
    points = data.pop("points")
    data["cents"], data["total_paid_cents"] = cents(data.pop("amount")), cents(data.pop("totalPaymentAmount"))
    return [("Create Fine.v2", data), *([("Deduct Points.v1", {"points": points})] if points else [])]


@upcast("Payment.v1", to="Payment.v2")
def payment_in_cents(data):
    data["cents"], data["total_paid_cents"] = cents(data.pop("paymentAmount")), cents(data.pop("totalPaymentAmount"))
    return data


@upcast("Send Fine.v1", to="Send Fine.v2")
def expense_in_cents(data):
    data["expense_cents"] = cents(data.pop("expense"))
    return data


@upcast("Add penalty.v1", to="Add penalty.v2")
def penalty_in_cents(data):
    data["cents"] = cents(data.pop("amount"))
    return data


raised = rename("Add penalty.v2", to="Raise Fine.v1")
