"""Stream ids, and the texts that name a stream: its id, or that id without its prefix or with another."""

import re
import uuid
from collections.abc import Callable, Collection, Container, Iterable
from typing import NamedTuple

from workbench.replay.comparison import same_key

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{32}"
_is_uuid = re.compile(_UUID).fullmatch
_match_prefix = re.compile(
    rf"""(?=(?:{_UUID})\Z)
    |[A-Za-z/][A-Za-z_:/|\#.$-]*[-_:/|\#.$](?=[A-Za-z]*[0-9])  # all the words before the first one with a digit
    |.{{0,99}}[^0-9A-Za-z](?=(?:{_UUID})\Z)
    |[A-Za-z]+[-_:/|\#](?=.)""",
    re.VERBOSE,
).match
_has_letter = re.compile(r"[^\W\d_]").search
_is_generated = re.compile(rf"{_UUID}|(?=.*[0-9])[0-9A-Za-z_-]{{16,}}").fullmatch
_PREFIX_WORD = re.compile(r"[^\W_]+")


class IdParts(NamedTuple):
    """A text such as `order-17`, in two. The prefix ends with its separator, and may be empty."""

    prefix: str
    core: str


def split_id(text: str) -> IdParts:
    """Split a text as an id, whether or not the text is one."""
    match = _match_prefix(text)
    end = match.end() if match else 0
    return IdParts(text[:end], text[end:])


def prefix_words(prefix: str) -> list[str]:
    """Return the words of a prefix, in lower case."""
    return _PREFIX_WORD.findall(prefix.casefold())


def is_made_by_machine(core: str) -> bool:
    """Tell whether an id is a count or a random text, and so no part of a name."""
    return core.isdigit() or bool(_is_generated(core))


def may_hide_text(id: str) -> bool:
    """Tell whether an id is a binary key in hexadecimal that holds a word, as a key in Avro does."""
    if id.isdigit() or _is_uuid(id) or not re.fullmatch(r"([0-9a-f]{2})+", id):
        return False
    return bool(re.search(rb"[A-Za-z]{3}|[0-9]{4}", bytes.fromhex(id)))


class StreamIndex:
    """The ids of a store's streams."""

    def __init__(self, ids: Collection[str]) -> None:
        self.ids = ids
        self.spellings = {spelling for id in ids for spelling in _with_less_prefix(id)}
        self.cores = {same_key(split_id(id).core) for id in ids}
        self._endings = {core[-12:].lower() for core in self.cores}
        self._ending_lengths = {len(ending) for ending in self._endings}

    def parts(self, text: str) -> IdParts | None:
        """Split a text that names a stream. Returns None for any other."""
        if same_key(text) in self.cores:
            return IdParts("", text)
        parts = split_id(text)
        return parts if same_key(parts.core) in self.cores else None

    def naming(self, texts: Collection[str]) -> dict[str, IdParts]:
        """Like `parts`, for many texts. Most are ruled out by their last letters, which is far quicker."""
        likely: Iterable[str] = texts
        if len(self._ending_lengths) < 4:
            likely = {text for size in self._ending_lengths for text in texts if text[-size:].lower() in self._endings}
        return {text: parts for text in likely if (parts := self.parts(text))}

    def is_beyond_chance(self, parts: IdParts) -> bool:
        """Tell whether a text names a stream in any field. A PIN or a date may equal an id by chance."""
        text = parts.prefix + parts.core
        if text in self.spellings or not parts.prefix:
            return bool(_has_letter(text) or _is_uuid(text))
        return bool(_is_generated(parts.core))


def _with_less_prefix(id: str) -> list[str]:
    """An id, and what is left without each further word of the prefix. That word may be a part of the id."""
    return [id, *(id[word.start() :] for word in _PREFIX_WORD.finditer(split_id(id).prefix) if word.start())]


def subject_of(id: str) -> str:
    """Return what the spellings of an id have in common."""
    return same_key(split_id(id).core)


class IdPseudonyms:
    """Gives the parts of an id their pseudonyms one by one, so that every spelling still names its stream."""

    def __init__(self, pseudonym: Callable[[str], str], kept_words: Container[str]) -> None:
        self._pseudonym = pseudonym
        self._kept_words = kept_words

    def prefix(self, prefix: str) -> str:
        """Replace each word that is not known to name a category."""
        return _PREFIX_WORD.sub(self._word, prefix)

    def _word(self, match: re.Match[str]) -> str:
        return match[0] if match[0].casefold() in self._kept_words else self._pseudonym(match[0])

    def core(self, core: str) -> str:
        """Replace an id without its prefix. A UUID has one pseudonym, in any spelling."""
        if not _is_uuid(core):
            return self._pseudonym(core)
        new = self._pseudonym(str(uuid.UUID(core)))
        if "-" not in core:
            new = new.replace("-", "")
        return new.upper() if core.isupper() else new
