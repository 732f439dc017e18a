from workbench import Projection

balance = Projection("balance", initial=lambda: {"cents": 0})


@balance.on("Deposited")
def deposited(state, event):
    return {"cents": state["cents"] + event.data["cents"]}
