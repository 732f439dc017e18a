"""Which pseudonyms are taken, so that different values get different ones."""

from collections.abc import Container
from itertools import islice

from workbench.findings import Code, Fault
from workbench.privacy.pseudonyms import Pseudonyms
from workbench.stores.sql import sa
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, parameter

NO_PSEUDONYM = Code(
    "no-stand-in",
    "No other value was found that is valid in a field and not yet taken.",
    'Write a fixed set of values as `enum`, loosen the field\'s rules, or keep it with `"x-personal": false`.',
)
_TRIES = 100_000
_TRIES_TO_DIFFER = 30


class Register:
    """Gives each text the first of its candidates that no other text has taken."""

    def __init__(self, pseudonyms: Pseudonyms, codes: Container[str]) -> None:
        """A pseudonym should not be one of the `codes`, which mean something to the project."""
        self.pseudonyms = pseudonyms
        self._codes = codes
        # A nameless file, so that memory does not grow. It holds no original, only keyed digests.
        self._db = private_database()
        taken = self._db.create("taken", column("pseudonym", primary_key=True), column("digest"))
        self._db.run("BEGIN")  # never committed, so that the file is written only when memory is full
        self._take = self._db.prepared(taken.insert().prefix_with("OR IGNORE"))
        self._holder = self._db.prepared(sa.select(taken.c.digest).where(taken.c.pseudonym == parameter("of")))

    def close(self) -> None:
        """Delete the record."""
        self._db.close()

    def pseudonym(self, text: str) -> str:
        """Return a text's pseudonym. The last value of a small set may be left with itself."""
        digest = self.pseudonyms.digest(text)
        for attempt, (candidate, is_unique) in enumerate(self.pseudonyms.candidates(text, digest)):
            if attempt == _TRIES:
                break
            if attempt < _TRIES_TO_DIFFER and (candidate == text or candidate in self._codes):
                continue
            if is_unique or self._take(candidate, digest).rowcount or self._holder(candidate).fetchone()[0] == digest:
                return candidate
        raise Fault(NO_PSEUDONYM, "There are more different values of one form than there are pseudonyms.")

    def has_no_other(self, text: str) -> bool:
        """Tell whether the rules of the schemas allow nothing in place of a text but itself."""
        return all(candidate == text for candidate, _ in islice(self.pseudonyms.candidates(text), _TRIES_TO_DIFFER))

    def drawn(self, text: str, seed: bytes) -> str:
        """Return a text of the same form that depends on the seed alone."""
        candidates = self.pseudonyms.candidates(text, seed)
        next(candidates)  # which differs from the text, and so tells of it
        return next(candidates)[0]
