from workbench import Projection

balance = Projection("balance", initial=lambda: {"cents": 0})


@balance.on("AccountOpened")
def opened(state, event):
    state["currency"] = event.data["currency"]


@balance.on("MoneyDeposited")
def deposited(state, event):
    state["cents"] += event.data["cents"]


@balance.on("MoneyWithdrawn")
def withdrawn(state, event):
    state["cents"] -= event.data["cents"]
