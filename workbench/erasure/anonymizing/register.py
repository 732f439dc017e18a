"""Which pseudonyms are taken, so that different values get different ones."""

from collections.abc import Container
from functools import lru_cache
from itertools import islice

from workbench.privacy.pseudonyms import Pseudonyms
from workbench.results.findings import Code, Fault
from workbench.stores.sql import sa
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, parameter

NO_PSEUDONYM = Code(
    "no-stand-in",
    "No other value was found that is valid in a field and not yet taken.",
    'Write a fixed set of values as `enum`, loosen the field\'s rules, or keep it with `"x-personal": false`.',
)
_IN_MEMORY = 600_000
_SEARCHES_REMEMBERED = 2**16
_TRIES = 100_000
_TRIES_TO_DIFFER = 30


class Register:
    """Gives each text the first of its candidates that no other text has taken."""

    def __init__(self, pseudonyms: Pseudonyms, codes: Container[str]) -> None:
        """A pseudonym should not be one of the `codes`, which mean something to the project."""
        self.pseudonyms = pseudonyms
        self._codes = codes
        # The search is slow, and one value often stands in several fields and versions.
        self._searched = lru_cache(_SEARCHES_REMEMBERED)(self._search)
        # Hashes only. What memory cannot hold goes to a nameless file.
        self._in_memory: dict[int, int] = {}
        self._db = private_database()
        taken = self._db.create("taken", column("pseudonym", "integer", primary_key=True), column("holder", "integer"))
        self._db.run("BEGIN")  # never committed, so that the file is written only when its cache is full
        self._insert = self._db.prepared(taken.insert().prefix_with("OR IGNORE"))
        self._holder = self._db.prepared(sa.select(taken.c.holder).where(taken.c.pseudonym == parameter("of")))

    def close(self) -> None:
        """Delete the record."""
        self._db.close()

    def pseudonym(self, text: str) -> str:
        """Return a text's pseudonym. The last value of a small set may be left with itself."""
        digest = self.pseudonyms.digest(text)
        if quick := self.pseudonyms.quick_candidate(text, digest):
            candidate, is_unique = quick
            if candidate != text and candidate not in self._codes and (is_unique or self._take(candidate, digest)):
                return candidate
        return self._searched(text, digest)

    def _search(self, text: str, digest: bytes) -> str:
        """Take the first candidate that is free."""
        for attempt, (candidate, is_unique) in enumerate(islice(self.pseudonyms.candidates(text, digest), _TRIES)):
            if attempt < _TRIES_TO_DIFFER and (candidate == text or candidate in self._codes):
                continue
            if is_unique or self._take(candidate, digest):
                return candidate
        raise Fault(NO_PSEUDONYM, "There are more different values of one form than there are pseudonyms.")

    def _take(self, candidate: str, digest: bytes) -> bool:
        """Tell whether a candidate is free, or already belongs to the text with this digest."""
        key = hash(candidate)
        holder = hash(digest)
        if len(self._in_memory) < _IN_MEMORY or key in self._in_memory:
            return self._in_memory.setdefault(key, holder) == holder
        return bool(self._insert(key, holder).rowcount or self._holder(key).fetchone()[0] == holder)

    def has_no_other(self, text: str) -> bool:
        """Tell whether the rules of the schemas allow nothing in place of a text but itself."""
        return all(candidate == text for candidate, _ in islice(self.pseudonyms.candidates(text), _TRIES_TO_DIFFER))

    def drawn(self, text: str, seed: bytes) -> str:
        """Return a text of the same form that depends on the seed alone."""
        candidates = self.pseudonyms.candidates(text, seed)
        next(candidates)  # which differs from the text, and so tells of the text
        return next(candidates)[0]
