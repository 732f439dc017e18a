"""Check digits for pseudonyms. An application validates them, and no schema can."""

import re
import string

from workbench.privacy.detect import iban_remainder, passes_luhn

_is_like_iban = re.compile(r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}").fullmatch
_is_like_card = re.compile(r"[2-6](?:[ -]?[0-9]){12,18}").fullmatch


def with_checksum_like(original: str, pseudonym: str) -> str:
    """Give an IBAN or a card number valid check digits. The country or the brand stays: it fixes the length."""
    if _is_like_iban(original) and iban_remainder(original.replace(" ", "")) == 1:
        country = original[:2]
        account = pseudonym[4:]
        check = 98 - iban_remainder(f"{country}00{account}".replace(" ", ""))
        return f"{country}{check:02}{account}"
    if _is_like_card(original) and passes_luhn(_digits(original)):
        start = original[:2] + pseudonym[2:-1]
        return next(start + digit for digit in string.digits if passes_luhn(_digits(start + digit)))
    return pseudonym


def _digits(text: str) -> str:
    return text.replace(" ", "").replace("-", "")
