from projections import mail
from workbench import Projection

LIMIT_CENTS = 5_000_000  # change it, and `wb compare` says who would have been refused

loans = Projection("loans")


@loans.on("LoanRequested")
def decide(state, event):
    cents = event.data["cents"]
    approved = cents <= min(LIMIT_CENTS, event.data["yearly_income_cents"])
    decision = "approved" if approved else "refused"
    mail.send(f"Loan {event.stream_id} is {decision}")  # muted by [stubs] in workbench.toml
    return {"decision": decision, "lent_cents": cents if approved else 0}
