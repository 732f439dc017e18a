"""One schema: what is valid, and which rule an invalid payload breaks."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.results.findings import Place

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

Retrieve = Callable[[str], Any]
# Owners spell these with either scheme, with or without "#". Iglu's metaschema extends draft 4.
_DRAFTS = {
    "draft-04": "http://json-schema.org/draft-04/schema#",
    "com.snowplowanalytics.self-desc": "http://json-schema.org/draft-04/schema#",
    "draft-06": "http://json-schema.org/draft-06/schema#",
    "draft-07": "http://json-schema.org/draft-07/schema#",
    "2019-09": "https://json-schema.org/draft/2019-09/schema",
}
LATEST_DRAFT = "https://json-schema.org/draft/2020-12/schema"


class Violation(NamedTuple):
    """Where a payload breaks its schema, and which rule."""

    path: Path
    rule: str  # from the schema alone: it holds nothing of the payload


def draft_of(document: Any) -> str:
    """Return the URI of the draft that a schema is written in."""
    declared = str(document.get("$schema", "")) if isinstance(document, dict) else ""
    return next((uri for name, uri in _DRAFTS.items() if name in declared), LATEST_DRAFT)


def nothing_to_retrieve(uri: str) -> Any:
    """Refuse to retrieve any `$ref`."""
    raise LookupError(uri)


@cache
def later_formats(draft: str) -> dict[str, Callable[[str], bool]]:
    """Return checks for formats that a draft lacks. Owners write `format: uuid` in any draft, and mean it."""
    import jsonschema_rs

    names = ("uuid", "date", "time", "duration") if draft != LATEST_DRAFT else ()
    return {name: jsonschema_rs.validator_for({"format": name}, validate_formats=True).is_valid for name in names}


class Schema:
    """A compiled JSON Schema."""

    def __init__(
        self,
        document: Any,
        place: Place | None = None,
        uri: str = "file:///schema.json",
        retrieve: Retrieve = nothing_to_retrieve,
    ) -> None:
        """Raises ValueError for an invalid schema. `retrieve` is the only way out: nothing is ever fetched."""
        import jsonschema_rs

        self.draft = draft_of(document)
        self.document = {**document, "$schema": self.draft} if isinstance(document, dict) else document
        self.place = place
        self.uri = uri
        self.retrieve = retrieve
        self._validator = jsonschema_rs.JsonTextValidator(
            self.document, formats=later_formats(self.draft), validate_formats=True, retriever=retrieve, base_uri=uri
        )
        # Raises ValueError for text that is not JSON. When it says no, ask `violation`, which knows FORGOTTEN.
        self.is_valid: Callable[[bytes], bool] = self._validator.is_valid

    def violation(self, text: bytes) -> Violation | None:
        """Return the first rule that a payload breaks, or None. A forgotten value breaks none."""
        if self.is_valid(text):
            return None
        error = next((each for each in self._validator.iter_errors(text) if not _only_forgotten(each)), None)
        if error is None:
            return None
        return _violation_of(error)


def _violation_of(error: "ValidationError") -> Violation:
    path = tuple(error.instance_path)
    keyword = error.kind.name
    if keyword == "required":
        field = error.kind.as_dict()["property"]
        return Violation((*path, str(field)), f"'{field}' is required")
    if keyword in ("additionalProperties", "unevaluatedProperties"):
        unexpected: Any = error.kind.as_dict()["unexpected"]
        return Violation((*path, unexpected[0]), "it has a field that is not declared")
    if keyword in ("anyOf", "oneOf") and (closer := _inside_union(error)):
        return _violation_of(closer)
    return Violation(path, _rule(error.evaluation_path))


def _inside_union(union: "ValidationError") -> "ValidationError | None":
    """Return an error of the branch that a value comes closest to, or None if no branch stands out."""
    branches = [
        [error for error in branch if not _only_forgotten(error)] for branch in getattr(union.kind, "context", ())
    ]
    if not branches or not all(branches):  # `oneOf` fails since several fit
        return None
    distances = [_distance(branch, len(union.instance_path)) for branch in branches]
    if distances.count(min(distances)) > 1:
        return None
    closest: list[ValidationError] = branches[distances.index(min(distances))]
    return closest[0]


def _distance(branch: "list[ValidationError]", depth: int) -> tuple[bool, bool, int]:
    """Rank a branch of a union: the wrong sort of value is farthest, then a wrong tag, then a shallow error."""
    wrong_sort = any(error.kind.name == "type" and len(error.instance_path) == depth for error in branch)
    wrong_tag = any(error.kind.name == "const" and len(error.instance_path) <= depth + 1 for error in branch)
    deepest = max(len(error.instance_path) for error in branch)
    return wrong_sort, wrong_tag, -deepest


def _rule(schema_path: list[str | int]) -> str:
    fields = [str(name) for before, name in pairwise(schema_path) if before == "properties"]
    subject = repr(".".join(fields)) if fields else "the payload"
    return f"{subject} fails `{schema_path[-1] if schema_path else 'false'}`"


def _only_forgotten(error: "ValidationError") -> bool:
    """A forgotten value stands for any value."""
    if error.instance == codec.FORGOTTEN_JSON:
        return True
    if error.kind.name == "uniqueItems" and isinstance(error.instance, list):
        known = [text for item in error.instance if codec.FORGOTTEN_JSON.encode() not in (text := codec.encode(item))]
        return len(known) < len(error.instance) and len(set(map(codec.canonical, known))) == len(known)
    branches = getattr(error.kind, "context", ())
    return any(branch and all(map(_only_forgotten, branch)) for branch in branches)
