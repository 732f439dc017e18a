from workbench import upcast


@upcast("LoanRequested.v1", to="LoanRequested.v2", discards=["contacts[].fax"])
def without_fax(data):
    return {**data, "contacts": [{"phone": contact["phone"]} for contact in data["contacts"]]}
