"""Text that matches a schema's `pattern`, for chosen values and for random ones."""

import re
import string
import warnings
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st

from workbench.schemas.sampling.drawing import draw

ALPHABET = string.ascii_letters + string.digits + string.punctuation + " \t\néßİЖ山😀"


@lru_cache(maxsize=1024)
def texts_matching(pattern: str) -> list[Any]:
    """Return a few texts that match a pattern."""
    texts = draw(from_pattern(pattern), 12)
    return texts[1:] + texts[:1]  # the first is all zeros, which hides too much to come first


@lru_cache(maxsize=1024)
def from_pattern(pattern: str) -> st.SearchStrategy[str]:
    """Return a strategy for matching texts. JSON Schema's `\\d` and `\\w` are ASCII, and `$` follows no line break."""
    in_python = re.sub(r"\(\?<(?=\w)", "(?P<", pattern)
    for category, members in {"Lu": "A-Z", "Ll": "a-z", "L": "A-Za-z", "Letter": "A-Za-z", "N": "0-9"}.items():
        in_python = re.sub(rf"(\[[^\]]*)\\p\{{{category}\}}", rf"\g<1>{members}", in_python)
        in_python = in_python.replace(rf"\p{{{category}}}", f"[{members}]")
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = re.compile(in_python, re.ASCII)
    except re.error:
        return st.nothing()
    literals = "".join(character for character in pattern if character not in ALPHABET)
    return st.from_regex(compiled, fullmatch=pattern.endswith("$"), alphabet=ALPHABET + literals)
