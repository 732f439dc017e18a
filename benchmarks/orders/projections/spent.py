from workbench import Projection

spent = Projection("spent", initial=lambda: {"amount": 0, "items": 0})


@spent.on("OrderPlaced")
def placed(state, event):
    items = sum(line["quantity"] for line in event.data["lines"])
    return {"amount": state["amount"] + event.data["total"]["amount"], "items": state["items"] + items}
