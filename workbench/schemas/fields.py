"""What a schema says about each place in a payload, and walking a payload beside its schema."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from workbench.json_values.paths import Path, children
from workbench.schemas.keywords import MARK, REFERENCES, Subschema, members_of, prefix_items, under

ITEM, ENTRY = "[]", "*"  # in a field path: any item of an array, any entry of a map
FieldPath = tuple[str, ...]  # a path without indexes and map keys, so that it holds nothing stored


class Spot(NamedTuple):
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
        clears = [self._gather(it) for it in subschemas if isinstance(it.node, dict)]
        self.schemas: list[dict[str, Any]] = [it.node for it in self._subschemas]
        self.marks = [schema[MARK] for schema in self.schemas if schema.get(MARK, False) is not False]
        if any("propertyNames" in schema for schema in self.schemas):
            self.marks += self.keys.marks  # a key cannot be hidden without its object
        self.personal = bool(self.marks)
        self.purposes = {str(it["purpose"]) if isinstance(it, dict) and "purpose" in it else None for it in self.marks}
        self.cleared = bool(clears) and all(clears) and not self.personal

    def _gather(self, subschema: Subschema) -> bool:
        """Collect all that applies along with a subschema. Return whether all that it allows is marked `false`."""
        node = subschema.node
        if not isinstance(node, dict) or id(node) in self._clears:
            return self._clears.get(id(node), False)
        self._clears[id(node)] = False
        self._subschemas.append(subschema)
        clears = [node.get(MARK) is False]
        clears += [self._gather(subschema.follow(node[it])) for it in REFERENCES if isinstance(node.get(it), str)]
        clears += [self._gather(subschema.enter(branch)) for branch in node.get("allOf", ())]
        for keyword in ("anyOf", "oneOf"):
            branches = [self._gather(subschema.enter(it)) for it in node.get(keyword, ()) if it != {"type": "null"}]
            clears.append(bool(branches) and all(branches))
        conditional = [*node.get("dependentSchemas", {}).values(), *node.get("dependencies", {}).values()]
        for branch in (node.get("then"), node.get("else"), *conditional):
            self._gather(subschema.enter(branch))
        self._clears[id(node)] = any(clears)
        return any(clears)

    def _inner(self, select: Callable[..., list[Any]], *arguments: Any) -> "Field":
        """Join what `select` picks from each subschema into one field."""
        return Field(it.enter(node) for it in self._subschemas for node in select(it.node, *arguments))

    @cached_property
    def keys(self) -> "Field":
        """The field that describes an object's keys."""
        return self._inner(lambda node: [node.get("propertyNames")])

    @cached_property
    def members(self) -> list[Any]:
        """The values that `enum` and `const` list."""
        return [member for schema in self.schemas for member in members_of(schema) or ()]

    @cached_property
    def names(self) -> list[str]:
        """The names of the declared properties."""
        return list(dict.fromkeys(name for schema in self.schemas for name in schema.get("properties", ())))

    @cached_property
    def _prefix_length(self) -> int:
        return max(map(len, map(prefix_items, self.schemas)), default=0)

    def child(self, key: str | int) -> "Field":
        """Return the field under a key or an index."""
        if isinstance(key, int):
            key = min(key, self._prefix_length)
        elif key not in self.names:  # not cached: there is no end to undeclared keys
            return self._inner(_may_apply, key) if self.schemas else self
        if key not in self._children:
            self._children[key] = self._inner(_may_apply, key)
        return self._children[key]

    def declared(self) -> Iterator[tuple[str, "Field", bool]]:
        """Yield every field of the schema: its name, the field, and whether it lies inside a personal one."""
        found: list[tuple[FieldPath, Field, bool]] = [((), self, False)]
        seen = set()
        for path, field, inside in found:
            yield show_field(path), field, inside
            if (identity := (inside, *field._clears)) not in seen:  # schemas may refer to themselves
                seen.add(identity)
                found += [((*path, name), it, inside or field.personal) for name, it in field._declared() if it.schemas]

    def _declared(self) -> Iterator[tuple[str, "Field"]]:
        yield from ((name, self.child(name)) for name in self.names)
        yield from ((ITEM, self.child(index)) for index in range(self._prefix_length + 1))
        patterns = dict.fromkeys(pattern for it in self.schemas for pattern in it.get("patternProperties", ()))
        yield from ((ENTRY, self._inner(_entries, pattern)) for pattern in (*patterns, None))

    @cached_property
    def holds_personal(self) -> bool:
        """Whether this field, or any inside it, is personal."""
        return any(field.personal for _, field, _ in self.declared())

    @cached_property
    def inner_purposes(self) -> set[str]:
        """The purposes that this field, or any inside it, names."""
        return {purpose for _, field, _ in self.declared() for purpose in field.purposes if purpose}

    def contents(self, value: Any) -> Iterator[tuple[str | int, str, "Field", Any]]:
        """Yield what `walk` visits directly inside a value: each key, its name in a field path, its field and item."""
        for key, item in children(value):
            yield key, ITEM if isinstance(key, int) else key if key in self.names else ENTRY, self.child(key), item

    def walk(self, payload: Any, stream_id: str = "") -> Iterator[Spot]:
        """Yield a payload and all that is in it, outermost first. `stream_id` is the default subject."""
        waiting: list[tuple[Path, FieldPath, Field, Any, tuple[Spot, ...]]] = [((), (), self, payload, ())]
        while waiting:
            path, field_path, field, value, holders = waiting.pop()
            personal, cleared, subject = holders[-1][4:7] if holders else (False, False, None)
            owner, purpose = around = subject, holders[-1].purpose if holders else None
            if field.personal:
                owner = _subject(field, holders, subject if personal else stream_id)
                # Branches of a union that name different purposes leave it as unclear whose key to use.
                owner, purpose = (owner, min(field.purposes) or purpose) if len(field.purposes) == 1 else (None, None)  # type: ignore[type-var]
            whole = field.personal and (not personal or (owner, purpose) != around)
            if personal or whole:
                # Forgetting one purpose must leave the others, so an object that holds both is not encrypted whole.
                whole = (whole or _is_opened(holders[-1])) and not _has_other_purpose(field, purpose, value)
                personal, cleared = True, cleared and not field.personal
            yield (
                spot := Spot(path, field_path, field, value, personal, cleared or field.cleared, owner, whole, purpose)
            )
            for key, name, inner, item in reversed(list(field.contents(value))):
                waiting.append(((*path, key), (*field_path, name), inner, item, (*holders, spot)))

    def rewrite(self, payload: Any, change: Callable[[Spot], Any], stream_id: str = "") -> Any:
        """Return a copy of a payload with each value replaced by what `change` gives for it, innermost first.

        Each object and array is copied once, where `put` would copy it for every item.
        """
        done: list[Any] = []
        for spot in reversed(list(self.walk(payload, stream_id))):
            if isinstance(spot.value, dict):
                spot = spot._replace(value={key: done.pop() for key in spot.value})
            elif isinstance(spot.value, list):
                spot = spot._replace(value=[done.pop() for _ in spot.value])
            done.append(change(spot))
        return done.pop()


UNDECLARED = Field([])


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


def _subject(field: Field, holders: tuple[Spot, ...], otherwise: str | None) -> str | None:
    """None if branches of a union name different people: under the wrong key, a value would outlive `forget`."""
    names = [str(mark.get("subject")) for mark in field.marks if isinstance(mark, dict) and list(mark) != ["purpose"]]
    if found := {subject for name in names for subject in islice(_values_named(name, holders), 1)}:
        return found.pop() if len(found) == 1 else None
    return otherwise if len(names) < len(field.marks) else None


def _values_named(name: str, holders: tuple[Spot, ...]) -> Iterator[str | None]:
    """Yield the values of that name, nearest first. A personal one gives None, since a subject must stay readable."""
    for holder in reversed(holders):
        value, found, hidden = holder.value, holder.field, False
        for key in name.split("."):
            value, found = value.get(key) if isinstance(value, dict) else None, found.child(key)
            hidden |= found.personal and not holder.personal
        if value is not None:
            yield str(value) if type(value) in (str, int) and not hidden else None
