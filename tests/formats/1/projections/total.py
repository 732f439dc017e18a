from workbench import Projection

total = Projection("total", initial=lambda: {"cents": 0})


@total.on("Paid")
def paid(state, event):
    state["cents"] += event.data["cents"]


@total.on("Refunded")
def refunded(state, event):
    return {"cents": state["cents"] - event.data["cents"]}
