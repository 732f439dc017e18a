"""The words of a message that its code has written, as opposed to those that were filled in."""

import ast
import linecache
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from types import CodeType

from workbench.privacy.known_values import WORD
from workbench.results.findings import is_users_file

Instruction = tuple[CodeType, int]  # a call or a `raise`, by its code and its offset there
_SENTENCE_WORDS = 3

# Python and its logging write these from C or from a table, so they stand at no instruction.
PYTHONS_WORDS = frozenset(
    """a an and are argument arguments assignment attribute base be between bool by bytes bytearray call
    callable can cannot class compare concatenate conversionsyntax convert could data date datetime day decimal depth
    dict division does empty enough exceeded expected float for format found from got has in index indices instances
    int integer integers invalid invalidoperation is isoformat item iterable keyword len like list literal many match
    maximum missing modulo month multiply must naive no non none nonetype not number object of offset aware only
    operand or out positional range real recursion required s sequence set slices str string subscriptable support
    supported takes time to too tuple type unexpected unhashable unpack unsupported value values with year zero
    debug info warning error root""".split()  # noqa: SIM905
)


def words_in_files(files: Iterable[str]) -> list[frozenset[str]]:
    """List the words of each file."""
    return [_words_in(_source(file)) for file in files]


def words_near(instructions: Iterable[Instruction]) -> list[frozenset[str]]:
    """List the words of the user's instructions, and of the sentences in their files.

    A single word elsewhere in the code may be a category that was chosen by a personal value.
    """
    found = []
    for code, offset in instructions:
        if is_users_file(code.co_filename):
            found.append(_words_in(_lines_at(code, offset)))
            found.append(_words_in_sentences(_source(code.co_filename)))
    return found


def _source(file: str) -> str:
    return "".join(linecache.getlines(file))


def _lines_at(code: CodeType, offset: int) -> str:
    first, last, *_ = next(islice(code.co_positions(), offset // 2, None), (None, None))
    return "".join(linecache.getlines(code.co_filename)[first - 1 : last]) if first else ""


@lru_cache(maxsize=1024)
def _words_in(text: str) -> frozenset[str]:
    return frozenset(WORD.findall(text.casefold()))


@lru_cache(maxsize=256)
def _words_in_sentences(source: str) -> frozenset[str]:
    texts = []
    for node in ast.walk(ast.parse(source)):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        words = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
        if len(" ".join(words).split()) >= _SENTENCE_WORDS:
            texts += words
    return _words_in(" ".join(texts))
