"""Text for a form. Some of it may not fit: the caller keeps what the schema accepts."""

import base64
import re
import string
import warnings
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st

from workbench.checks.generation.drawing import draw
from workbench.checks.shapes import Form

LONG = 1100  # past the limits that people give to names, lines and URLs
_ALPHABET = string.ascii_letters + string.digits + string.punctuation + " \t\néßİЖ山😀"
_PLAIN = ["text", "", "Two Words", "Zoë Ångström 山田 😀", " a, b; 'c' \"d\"\n", "007", "other"]
_FORMATTED = {
    "date-time": [
        *("2021-03-04T05:06:07Z", "2024-02-29T23:59:59.999+05:30"),
        *("1999-12-31T00:00:00-08:00", "2021-10-31T01:30:00.123456+00:00"),
    ],
    "date": ["2021-03-04", "2024-02-29", "1969-12-31"],
    "time": ["05:06:07Z", "23:59:59.999+05:30", "00:00:00-08:00"],
    "duration": ["P1D", "PT1H30M", "P1Y2M3DT4H5M6S", "P2W"],
    "email": ["a@example.com", "First.Last+tag@mail.example.org", "b@example.net"],
    "hostname": ["example.com", "localhost", "a-1.Example.org"],
    "ipv4": ["192.0.2.1", "0.0.0.0", "255.255.255.255"],
    "ipv6": ["2001:db8::1", "::", "::ffff:192.0.2.1"],
    "uri": ["https://example.com/a", "http://example.org:8080/a%20b?c=d#e", "urn:example:a"],
    "uri-reference": ["https://example.com/a", "/a/b?c=d", "", "a"],
    "uri-template": ["https://example.com/{a}", "a"],
    "uuid": [
        *("3f2b8c1e-7a4d-4e6f-9b05-c8d1e2f3a4b5", "00000000-0000-0000-0000-000000000000"),
        "A1B2C3D4-E5F6-1A7B-8C9D-0E1F2A3B4C5D",
    ],
    "json-pointer": ["/a/0", "", "/a~1b"],
    "relative-json-pointer": ["0/a", "1#"],
    "regex": ["^a+$", ""],
    "base64": ["dGV4dA==", "", "YWJj"],
}
_ALIASES = {"idn-email": "email", "idn-hostname": "hostname", "iri": "uri", "iri-reference": "uri-reference"}
_WORDS = st.text(string.ascii_lowercase + string.digits, min_size=1, max_size=8)
_ZONES = st.sampled_from([UTC, *(timezone(timedelta(hours=hours)) for hours in (1, -8, 5.75))])
_INSTANTS = st.builds(datetime.fromtimestamp, st.integers(86_400, 4_000_000_000), _ZONES)
_RANDOM: dict[str, st.SearchStrategy[str]] = {
    "date-time": _INSTANTS.map(datetime.isoformat),
    "date": _INSTANTS.map(lambda instant: instant.date().isoformat()),
    "time": _INSTANTS.map(lambda instant: instant.timetz().isoformat()),
    "email": st.builds("{}@{}.example".format, _WORDS, _WORDS),
    "hostname": _WORDS.map("{}.example".format),
    "ipv4": st.ip_addresses(v=4).map(str),
    "ipv6": st.ip_addresses(v=6).map(str),
    "uri": st.builds("https://{}.example/{}".format, _WORDS, _WORDS),
    "uuid": st.uuids(version=4).map(str),
    "base64": st.binary(max_size=12).map(lambda raw: base64.b64encode(raw).decode()),
}


def chosen_text(form: Form) -> list[str]:
    """Return typical and awkward texts for a form's format, pattern and length."""
    shortest = form.least("minLength")
    matching = [text for pattern in form.all("pattern") for text in _matching(pattern)]
    if name := _format(form):
        return [*_FORMATTED[name], *matching]
    if matching:
        return [*matching, *_PLAIN, *(_resized(text, shortest) for text in matching if len(text) < shortest)]
    longest = form.most("maxLength", LONG)
    return [text.ljust(shortest, "x")[:longest] for text in _PLAIN] + ["y" * shortest]


def longest_text(form: Form, sample: str) -> str:
    """Stretch a sample to the greatest length that a form allows."""
    longest = form.most("maxLength", LONG)
    return _resized(sample or "x", longest if longest < 100_000 else LONG)


def random_text(form: Form) -> st.SearchStrategy[str]:
    """Return a strategy for texts of a form's format, pattern or length."""
    if name := _format(form):
        return _RANDOM.get(name, st.nothing())
    if patterns := form.all("pattern"):
        return _from_pattern(patterns[0])
    shortest = form.least("minLength")
    longest = form.most("maxLength", shortest + 20)
    if shortest > min(longest, 200):
        return st.nothing()
    return st.text(_ALPHABET, min_size=shortest, max_size=min(longest, shortest + 20))


def _format(form: Form) -> str | None:
    names = (_ALIASES.get(name, name) for name in form.all("format") + form.all("contentEncoding"))
    return next((name for name in names if name in _FORMATTED), None)


def _resized(text: str, length: int) -> str:
    return text.ljust(length, text[-1:] or "x")[:length]


@lru_cache(maxsize=1024)
def _matching(pattern: str) -> list[Any]:
    texts = draw(_from_pattern(pattern), 12)
    return texts[1:] + texts[:1]  # the first is all zeros, which hides too much to come first


@lru_cache(maxsize=1024)
def _from_pattern(pattern: str) -> st.SearchStrategy[str]:
    """JSON Schema's `\\d` and `\\w` are ASCII, and its `$` allows no line break before it."""
    in_python = re.sub(r"\(\?<(?=\w)", "(?P<", pattern)
    for category, members in {"Lu": "A-Z", "Ll": "a-z", "L": "A-Za-z", "Letter": "A-Za-z", "N": "0-9"}.items():
        in_python = re.sub(rf"(\[[^\]]*)\\p\{{{category}\}}", rf"\g<1>{members}", in_python)
        in_python = in_python.replace(rf"\p{{{category}}}", f"[{members}]")
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = re.compile(in_python, re.ASCII)
    except re.error:
        return st.nothing()
    literals = "".join(character for character in pattern if character not in _ALPHABET)
    return st.from_regex(compiled, fullmatch=pattern.endswith("$"), alphabet=_ALPHABET + literals)
