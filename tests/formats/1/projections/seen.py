from rates import rate

from workbench import FORGOTTEN, Projection

seen = Projection("seen")


@seen.on("Opened")
def opened(state, event):
    state["rate"] = rate(event.data["currency"])


@seen.on("Moved")
def moved(state, event):
    state["street"] = "forgotten" if event.data["street"] is FORGOTTEN else event.data["street"]
