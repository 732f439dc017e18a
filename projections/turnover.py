from workbench import Projection

# A state per month, across all accounts.
turnover = Projection("turnover", initial=dict, key=lambda event: f"{event.recorded_at:%Y-%m}")


@turnover.on("MoneyDeposited")
def deposited(cents_by_currency, event):
    currency = event.data["currency"]
    cents_by_currency[currency] = cents_by_currency.get(currency, 0) + event.data["cents"]
