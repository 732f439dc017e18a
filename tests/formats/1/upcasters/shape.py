from workbench import drop, merge, split


@split("Started.v1", into=["Opened.v1", "Paid.v1"])
def opened_and_paid(data):
    return [("Opened.v1", {"currency": data["currency"]}), ("Paid.v1", {"euros": data["euros"]})]


@merge(["Street.v1", "City.v1"], into="Moved.v1")
def moved(street, city):
    return {**street, **city}


pings = drop("Ping.v1", reason="noise")
