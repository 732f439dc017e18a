"""What a schema says about each place in a payload, and walking a payload beside its schema."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from workbench.json_values.paths import Path, children
from workbench.schemas.keywords import MARK, REFERENCES, members_of, prefix_items, under
from workbench.schemas.references import Subschema

ITEM = "[]"  # in a field path: any item of an array
ENTRY = "*"  # in a field path: any entry of a map
FieldPath = tuple[str, ...]  # a path without indexes and map keys, so that it holds nothing stored


Only = Literal["all", "personal", "whole"]


class Spot(msgspec.Struct, frozen=True, gc=False):
    """One value in a payload, with what its schema says about it."""

    path: Path
    field_path: FieldPath
    field: Any  # a `Field`, of the same class as the one that is walked
    value: Any
    personal: bool = False  # by its own mark, or one around it
    cleared: bool = False  # the nearest mark is `false`
    subject: str | None = None  # None if it is not personal, or the event does not say whose it is
    whole: bool = False  # personal, and not just a part of what the same subject owns: the unit of encryption
    purpose: str | None = None

    @property
    def name(self) -> str:
        """The field path as text, such as `contacts[].fax`."""
        return show_field(self.field_path)


class Field:
    """One place in a payload, with every subschema that may apply there, through unions and `$ref`.

    It is `personal` if any branch of a union says so, and `cleared` only if every branch says `false`.
    """

    def __init__(self, subschemas: Iterable[Subschema]) -> None:
        self._subschemas: list[Subschema] = []
        self._children: dict[str | int, Field] = {}
        self._clears: dict[int, bool] = {}
        clears = [self._gather(subschema) for subschema in subschemas if isinstance(subschema.node, dict)]
        self.schemas: list[dict[str, Any]] = [subschema.node for subschema in self._subschemas]

        self.marks = self._own_marks()
        self.personal = bool(self.marks)
        self.is_plainly_personal = self.marks == [True]
        self.purposes = set(map(_purpose_of, self.marks))
        self.cleared = bool(clears) and all(clears) and not self.personal

    def _own_marks(self) -> list[Any]:
        marks = [schema[MARK] for schema in self.schemas if schema.get(MARK, False) is not False]
        if any("propertyNames" in schema for schema in self.schemas):
            marks += self.keys.marks  # a key cannot be hidden without its object
        return marks

    def _gather(self, subschema: Subschema) -> bool:
        """Collect all that applies along with a subschema. Return whether all that it allows is marked `false`."""
        node = subschema.node
        if not isinstance(node, dict) or id(node) in self._clears:
            return self._clears.get(id(node), False)
        self._clears[id(node)] = False
        self._subschemas.append(subschema)

        clears = [node.get(MARK) is False]
        for keyword in REFERENCES:
            if isinstance(node.get(keyword), str):
                clears.append(self._gather(subschema.follow(node[keyword])))
        clears += [self._gather(subschema.enter(branch)) for branch in node.get("allOf", ())]
        for keyword in ("anyOf", "oneOf"):
            not_null = [branch for branch in node.get(keyword, ()) if branch != {"type": "null"}]
            branches = [self._gather(subschema.enter(branch)) for branch in not_null]
            clears.append(bool(branches) and all(branches))

        conditional = [*node.get("dependentSchemas", {}).values(), *node.get("dependencies", {}).values()]
        for branch in (node.get("then"), node.get("else"), *conditional):
            self._gather(subschema.enter(branch))
        self._clears[id(node)] = any(clears)
        return any(clears)

    def _inner(self, select: Callable[..., list[Any]], *arguments: Any) -> "Field":
        """Join what `select` picks from each subschema into one field."""
        return Field(outer.enter(node) for outer in self._subschemas for node in select(outer.node, *arguments))

    @cached_property
    def keys(self) -> "Field":
        """The field that describes an object's keys."""
        return self._inner(lambda node: [node.get("propertyNames")])

    @cached_property
    def members(self) -> list[Any]:
        """The values that `enum` and `const` list."""
        return [member for schema in self.schemas for member in members_of(schema) or ()]

    @cached_property
    def constants(self) -> list[Any]:
        """The values that `const` names."""
        return [schema["const"] for schema in self.schemas if "const" in schema]

    @cached_property
    def names(self) -> list[str]:
        """The names of the declared properties."""
        return list(dict.fromkeys(name for schema in self.schemas for name in schema.get("properties", ())))

    @cached_property
    def prefix_length(self) -> int:
        """How many of an array's first items have schemas of their own."""
        return max(map(len, map(prefix_items, self.schemas)), default=0)

    def child(self, key: str | int) -> "Field":
        """Return the field under a key or an index."""
        if isinstance(key, int):
            key = min(key, self.prefix_length)
        elif key not in self._children and key not in self.names:  # there is no end to undeclared keys
            return self._any_other or self._inner(_may_apply, key)
        if key not in self._children:
            self._children[key] = self._inner(_may_apply, key)
        return self._children[key]

    @cached_property
    def _any_other(self) -> "Field | None":
        """The field under each undeclared key, unless patterns tell those apart."""
        if any("patternProperties" in schema for schema in self.schemas):
            return None
        return self._inner(_entries, None) if self.schemas else self

    def declared(self) -> Iterator[tuple[str, "Field", bool]]:
        """Yield every field of the schema: its name, the field, and whether it lies inside a personal one."""
        found: list[tuple[FieldPath, Field, bool]] = [((), self, False)]
        seen = set()
        for path, field, inside in found:
            yield show_field(path), field, inside
            identity = (inside, *field._clears)
            if identity in seen:  # schemas may refer to themselves
                continue
            seen.add(identity)
            for name, inner in field._declared():
                if inner.schemas:
                    found.append(((*path, name), inner, inside or field.personal))

    def _declared(self) -> Iterator[tuple[str, "Field"]]:
        yield from ((name, self.child(name)) for name in self.names)
        yield from ((ITEM, self.child(index)) for index in range(self.prefix_length + 1))
        patterns = dict.fromkeys(pattern for schema in self.schemas for pattern in schema.get("patternProperties", ()))
        yield from ((ENTRY, self._inner(_entries, pattern)) for pattern in (*patterns, None))

    @cached_property
    def holds_personal(self) -> bool:
        """Whether this field, or any inside it, is personal."""
        return any(field.personal for _, field, _ in self.declared())

    @cached_property
    def inner_purposes(self) -> set[str]:
        """The purposes that this field, or any inside it, names."""
        return {purpose for _, field, _ in self.declared() for purpose in field.purposes if purpose}

    def marks_all_of(self, other: "Field", depth: int = 20) -> bool:
        """Tell whether all that is personal under another field is so under this one. In doubt, the answer is no."""
        if self.personal or not (other.personal or other.has_inner_marks):
            return True
        if other.personal or other.marked is None or not depth:
            return False
        keys: list[str | int] = [*other.marked, *range(max(self.prefix_length, other.prefix_length) + 1)]
        return all(self.child(key).marks_all_of(other.child(key), depth - 1) for key in keys)

    def undeclared_keys(self, value: dict[str, Any]) -> list[str]:
        """List the keys of an object that are not among `names`."""
        return [] if value.keys() <= self._named.keys() else [key for key in value if key not in self._named]

    def contents(self, value: Any) -> Iterable[tuple[str | int, str, "Field", Any]]:
        """List what `walk` visits directly inside a value: each key, its name in a field path, its field and item."""
        if isinstance(value, dict):
            named = self._named
            return [
                (key, key, named[key], item) if key in named else (key, ENTRY, self.child(key), item)
                for key, item in value.items()
            ]
        return [(index, ITEM, self.child(index), item) for index, item in children(value)]

    def marked_contents(self, value: Any) -> Iterable[tuple[str | int, str, "Field", Any]]:
        """Like `contents`, without what holds nothing personal."""
        marked = self.marked
        if marked is not None and type(value) is dict:
            return [(key, key, marked[key], item) for key, item in value.items() if key in marked]
        return [content for content in self.contents(value) if content[2].personal or content[2].has_inner_marks]

    @cached_property
    def marked(self) -> "dict[str, Field] | None":
        """The properties that hold anything personal, unless an undeclared one may."""
        other = self._any_other
        if not other or other.personal or other.has_inner_marks:
            return None
        return {name: field for name, field in self._named.items() if field.personal or field.has_inner_marks}

    @cached_property
    def _named(self) -> dict[str, "Field"]:
        return {name: self.child(name) for name in self.names}

    @cached_property
    def has_inner_marks(self) -> bool:
        """Whether any field inside this one is personal by a mark of its own."""
        if any(field.holds_personal for _, field in self._declared()):
            return True
        uncertain = ("patternProperties", "contains", "unevaluatedItems")
        return any(keyword in schema for schema in self.schemas for keyword in uncertain)

    def walk(self, payload: Any, stream_id: str = "", only: Only = "all") -> list[Spot]:
        """List a payload and all that is in it, outermost first. `stream_id` is the default subject.

        With "personal", `only` leaves out the fields that hold nothing personal. With "whole" it also leaves out
        what is just a part of a personal value.
        """
        found: list[Spot] = []
        root = _spot(_NOWHERE, [], (), (), self, payload, stream_id)
        if isinstance(payload, _CONTAINERS):
            _visit(found, [], root, stream_id, only)
        return found or [root]

    def rewrite(self, payload: Any, change: Callable[[Spot], Any], stream_id: str = "") -> Any:
        """Return a copy of a payload with each value replaced by what `change` gives for it, innermost first.

        Each object and array is copied once, where `put` would copy it for every item.
        """
        done: list[tuple[Path, Any]] = []
        for spot in reversed(self.walk(payload, stream_id)):
            if isinstance(spot.value, _CONTAINERS):
                spot = replace(spot, value=spot.value.copy())
                depth = len(spot.path)
                while done and len(done[-1][0]) > depth:
                    path, changed = done.pop()
                    spot.value[path[-1]] = changed
            done.append((spot.path, change(spot)))
        return done.pop()[1]


def _purpose_of(mark: Any) -> str | None:
    return str(mark["purpose"]) if isinstance(mark, dict) and "purpose" in mark else None


def _visit(found: list[Spot], holders: list[Spot], spot: Spot, stream_id: str, only: Only) -> None:
    """Add an object or an array to `found`, with all inside. This runs for every event, so scalars get no call."""
    found.append(spot)
    field = spot.field
    if only == "whole" and spot.whole and not field.has_inner_marks:
        return

    holders.append(spot)
    path = spot.path
    names = spot.field_path
    marks = spot.personal, spot.cleared, spot.subject, False, spot.purpose
    has_purpose = spot.purpose is not None
    contents = field.contents(spot.value) if only == "all" or spot.personal else field.marked_contents(spot.value)
    for key, name, inner, item in contents:
        if inner.personal or inner.cleared or has_purpose:
            child = _spot(spot, holders, (*path, key), (*names, name), inner, item, stream_id)
        else:
            child = Spot((*path, key), (*names, name), inner, item, *marks)
        if isinstance(item, _CONTAINERS):
            _visit(found, holders, child, stream_id, only)
        else:
            found.append(child)
    holders.pop()


def _spot(
    holder: Spot, holders: list[Spot], path: Path, names: FieldPath, field: Field, value: Any, stream_id: str
) -> Spot:
    """Make the spot for a value that has marks of its own, or lies within a purpose."""
    if field.is_plainly_personal and not holder.personal:
        return Spot(path, names, field, value, True, False, stream_id, True, None)

    if not field.personal:
        # Forgetting one purpose must leave the others, so an object that holds both is not encrypted whole.
        whole = holder.personal and _is_opened(holder) and not _has_other_purpose(field, holder.purpose, value)
        cleared = holder.cleared or field.cleared
        return Spot(path, names, field, value, holder.personal, cleared, holder.subject, whole, holder.purpose)

    owner, purpose = _owner_and_purpose(field, holder, holders, stream_id)
    has_own_key = not holder.personal or (owner, purpose) != (holder.subject, holder.purpose)
    whole = (has_own_key or _is_opened(holder)) and not _has_other_purpose(field, purpose, value)
    return Spot(path, names, field, value, True, False, owner, whole, purpose)


def _owner_and_purpose(
    field: Field, holder: Spot, holders: list[Spot], stream_id: str
) -> tuple[str | None, str | None]:
    """Return the subject and the purpose of a marked field. What its marks do not say comes from its holder."""
    if len(field.purposes) > 1:  # branches of a union name different purposes, so it is unclear whose key to use
        return None, None
    [purpose] = field.purposes
    return _subject(field, holders, holder.subject if holder.personal else stream_id), purpose or holder.purpose


UNDECLARED = Field([])
_NOWHERE = Spot((), (), UNDECLARED, None)
_CONTAINERS = dict, list


@lru_cache(maxsize=4096)
def show_field(path: FieldPath) -> str:
    """Write a field path as `discards` names it: `contacts[].fax`."""
    return "".join(name if name == ITEM else f".{name}" for name in path).removeprefix(".")


def _may_apply(node: dict[str, Any], key: str | int) -> list[Any]:
    """Like `under`, with the subschemas that apply only to some payloads, since a mark there counts too."""
    if isinstance(key, int):
        return [*(under(node, key) or [node.get("unevaluatedItems")]), node.get("contains")]
    return under(node, key) or [node.get("unevaluatedProperties")]


def _entries(node: dict[str, Any], pattern: str | None) -> list[Any]:
    others = node.get("additionalProperties", node.get("unevaluatedProperties"))
    return [node.get("patternProperties", {}).get(pattern, others)]


def _has_other_purpose(field: Field, purpose: str | None, value: Any) -> bool:
    return purpose is not None and isinstance(value, dict | list) and bool(field.inner_purposes - {purpose})


def _is_opened(holder: Spot) -> bool:
    return _has_other_purpose(holder.field, holder.purpose, holder.value)


def _subject(field: Field, holders: Sequence[Spot], otherwise: str | None) -> str | None:
    """Return whose value a field holds.

    None if branches of a union name different people: under the wrong key, a value would outlive `forget`.
    """
    names = [str(mark.get("subject")) for mark in field.marks if isinstance(mark, dict) and list(mark) != ["purpose"]]
    if found := {subject for name in names for subject in islice(_values_named(name, holders), 1)}:
        return found.pop() if len(found) == 1 else None
    return otherwise if len(names) < len(field.marks) else None


def _values_named(name: str, holders: Sequence[Spot]) -> Iterator[str | None]:
    """Yield the values of that name, nearest first. A personal one gives None, since a subject must stay readable."""
    for holder in reversed(holders):
        value = holder.value
        found = holder.field
        hidden = False
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
            found = found.child(key)
            hidden |= found.personal and not holder.personal
        if value is not None:
            yield str(value) if type(value) in (str, int) and not hidden else None
