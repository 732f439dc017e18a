"""What is wrong with a project before any step runs."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from workbench.checks.deploy.promises import checked_promise
from workbench.json_values import codec
from workbench.json_values.paths import Path as JsonPath
from workbench.project import Project
from workbench.results.findings import Code, Fault
from workbench.schemas.catalog import Catalog, place_in
from workbench.schemas.keywords import ANNOTATIONS, FORMATS, MARK, constraints, subschemas
from workbench.schemas.schema import LATEST_DRAFT, Schema, draft_of
from workbench.upcasting.chain import UNKNOWN_TYPE

NO_SCHEMAS = Code(
    "no-schemas",
    "The project has no schemas, so nothing was checked.",
    "Add a folder per event type with a file per version, such as schemas/Paid/v1.json. `wb init` infers them.",
)
MISSPELT_KEYWORD = Code(
    "misspelt-keyword",
    "A schema has a word that validators ignore, and that would have an effect if it were spelt correctly.",
    "Correct it. In a released schema, where that would change the meaning, delete it or put `x-` before it.",
)
INVALID_SCHEMA_EXAMPLE = Code(
    "invalid-schema-example", "An entry in a schema's `examples` breaks that schema.", "Mend the example or the schema."
)
_KEYWORDS = sorted(constraints(LATEST_DRAFT) | ANNOTATIONS)
_ABBREVIATIONS = {"min": "minimum", "max": "maximum", "regex": "pattern", "ref": "$ref", "personal": "x-personal"}
# These choose the draft, or the target of a reference.
_STEERING = {"$schema", "$id", "$dynamicAnchor", "$recursiveAnchor"}
_VALUES_WITHOUT_EFFECT: dict[str, Any] = {
    "required": [],
    "uniqueItems": False,
    "additionalProperties": True,
    "minLength": 0,
    "minItems": 0,
    "minProperties": 0,
}


def structure_faults(project: Project) -> Iterator[Fault]:
    """Yield the faults in a project's schemas, chain and projections."""
    catalog = project.catalog
    yield from project.faults()
    if not catalog:
        yield Fault(NO_SCHEMAS, f"There are no schemas in {project.schema_folder}.")
    elif not catalog.faults:
        checked_promise(project)
    if catalog:
        yield from _handlers_of_unknown_types(project)

    for file, document in catalog.documents.items():
        for path, node in subschemas(document):
            yield from _misspellings(file, path, node, draft_of(document))
            if isinstance(node.get("examples"), list):
                yield from _invalid_examples(catalog, file, path, node["examples"])


def _handlers_of_unknown_types(project: Project) -> Iterator[Fault]:
    """A replay lets such a handler pass, but here it is most likely a typing error."""
    for projection in project.projections:
        for type, place in projection.places.items():
            if not project.catalog.versions(type):
                problem = project.chain.why_not_current(type)
                yield Fault(UNKNOWN_TYPE, f"{projection.name} handles {type}, {problem}", place)


def ignored_keywords(project: Project) -> Iterator[str]:
    """Yield a note for each unknown keyword that does no harm. It may be another tool's, or a misspelt annotation."""
    noted = set()
    for file, document in project.catalog.documents.items():
        for path, node in subschemas(document):
            for word in _harmless_words(node, draft_of(document)):
                if word not in noted:
                    noted.add(word)
                    yield f"{place_in(file, (*path, word))}: {_note_on(word)}"


def _harmless_words(node: dict[str, Any], draft: str) -> Iterator[str]:
    for word, value in node.items():
        is_known = word in constraints(draft) or word in ANNOTATIONS or word.startswith("x-")
        if not is_known and not _would_have_effect(_meant(word), value, draft):
            yield word


def _note_on(word: str) -> str:
    note = f"`{word}` means nothing in this draft and is ignored."
    if meant := _meant(word):
        return f"{note} Did you mean `{meant}`?"
    return note


def _would_have_effect(keyword: str | None, value: Any, draft: str) -> bool:
    """Tell whether a keyword with this value could change what a schema accepts, or what is personal."""
    if keyword == MARK or keyword in _STEERING:
        return True
    if keyword is None or keyword not in constraints(draft):
        return False
    if keyword not in _VALUES_WITHOUT_EFFECT:
        return True
    return codec.encode(value) != codec.encode(_VALUES_WITHOUT_EFFECT[keyword])


def _misspellings(file: Path, path: JsonPath, node: dict[str, Any], draft: str) -> Iterator[Fault]:
    for word, value in node.items():
        meant = _meant(word)
        if _would_have_effect(meant, value, draft):
            message = f"`{word}` is not a keyword, and is ignored. Did you mean `{meant}`?"
            yield Fault(MISSPELT_KEYWORD, message, place_in(file, (*path, word)))
    name = node.get("format")
    if isinstance(name, str) and name not in FORMATS and not name.startswith("x-"):
        close_formats = ["uri"] if name == "url" else get_close_matches(name.lower(), sorted(FORMATS), 1, 0.8)
        for meant in close_formats:
            message = f"'{name}' is not a format, and is not checked. Did you mean '{meant}'?"
            yield Fault(MISSPELT_KEYWORD, message, place_in(file, (*path, "format")))


@cache
def _meant(word: str) -> str | None:
    """The keyword that an unknown word is close to."""
    if word in _KEYWORDS:
        return None
    if word in _ABBREVIATIONS:
        return _ABBREVIATIONS[word]

    is_extension = word.startswith("x-")
    keywords = ["x-personal"] if is_extension else _KEYWORDS
    by_lower_case = {keyword.lower(): keyword for keyword in keywords}
    nearest = get_close_matches(word.lower(), by_lower_case, 1, 0.85 if is_extension else 0.75)
    return by_lower_case[nearest[0]] if nearest else None


def _invalid_examples(catalog: Catalog, file: Path, path: JsonPath, examples: list[Any]) -> Iterator[Fault]:
    draft = draft_of(catalog.documents[file])
    pointer = "".join("/" + quote(str(part).replace("~", "~0").replace("/", "~1")) for part in path)
    try:
        schema = Schema({"$schema": draft, "$ref": f"{file.as_uri()}#{pointer}"}, retrieve=catalog.retrieve)
    except ValueError:  # the catalog reports it wherever it is used
        return
    for number, example in enumerate(examples, start=1):
        if violation := schema.violation(codec.encode(example)):
            message = f"Example {number} breaks its schema: {violation.rule}."
            yield Fault(INVALID_SCHEMA_EXAMPLE, message, place_in(file, (*path, "examples")))
