from workbench import Projection

paid = Projection("paid", initial=lambda: {"paid_cents": 0})


@paid.on("Payment")
def add_payment(state, event):
    state["paid_cents"] += event.data["cents"]
