"""Text for a form. Some of it may not fit: the caller keeps what the schema accepts."""

from typing import Any

from workbench.schemas.sampling.shapes import Form

LONG = 1100  # past the limits that people give to names, lines and URLs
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


def chosen_text(form: Form) -> list[str]:
    """Return typical and awkward texts for a form's format, pattern and length."""
    shortest = form.least("minLength")
    matching = [text for pattern in form.all("pattern") for text in _matching(pattern)]
    if name := format_of(form):
        return [*_FORMATTED[name], *matching]
    if matching:
        return [*matching, *_PLAIN, *(_resized(text, shortest) for text in matching if len(text) < shortest)]
    longest = form.most("maxLength", LONG)
    return [text.ljust(shortest, "x")[:longest] for text in _PLAIN] + ["y" * shortest]


def longest_text(form: Form, sample: str) -> str:
    """Stretch a sample to the greatest length that a form allows."""
    longest = form.most("maxLength", LONG)
    return _resized(sample or "x", longest if longest < 100_000 else LONG)


def format_of(form: Form) -> str | None:
    """Return the name of a form's format, if it is one that we have texts for."""
    names = (_ALIASES.get(name, name) for name in form.all("format") + form.all("contentEncoding"))
    return next((name for name in names if name in _FORMATTED), None)


def _resized(text: str, length: int) -> str:
    return text.ljust(length, text[-1:] or "x")[:length]


def _matching(pattern: str) -> list[Any]:
    from workbench.schemas.sampling.regex_text import texts_matching  # only a pattern needs Hypothesis

    return texts_matching(pattern)
