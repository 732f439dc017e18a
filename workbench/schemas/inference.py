"""All that the skeletons of a kind's payloads have shown, and the schema that follows from it."""

from collections.abc import Iterable, Iterator
from typing import Any

from workbench.schemas.fields import Field
from workbench.schemas.skeletons import ANY_KEY, ARRAY, FORMS, OBJECT, TAGGED, Skeleton, is_name

MAX_FIELDS = 250  # an object with more is a map
_TIMES = {"date-time", "local time", "date"}
_FEW_ODD_KEYS = 5


class Outline:
    """All that was seen at one place of a kind's payloads."""

    def __init__(self) -> None:
        self.seen = self.objects = self.filled = 0  # values; those that were objects; those of them with any key
        self.scalars: set[str] = set()
        self.fields: dict[str, Outline] = {}
        self.tags: dict[str, Outline] = {}
        self.items: Outline | None = None
        self.is_map = False

    def add(self, structure: Skeleton, count: int = 1) -> None:
        """Count `count` values that have this skeleton."""
        self.seen += count
        if isinstance(structure, str):
            self.scalars.add(structure)
            return
        container, parts = structure
        if container == ARRAY:
            self.items = self.items or Outline()
            for item in parts:
                self.items.add(item, count)
            return
        self.objects += count * (container == OBJECT)
        self.filled += count * (container == OBJECT and bool(parts))
        for key, part in parts:
            children, key = (self.tags, key) if container == TAGGED else (self.fields, ANY_KEY if self.is_map else key)
            children.setdefault(key, Outline()).add(part, count)
        if len(self.fields) > MAX_FIELDS:
            self._fold([key for key in self.fields if not is_name(key)])
        if len(self.fields) > MAX_FIELDS:
            self._fold(list(self.fields))
            self.is_map = True

    @classmethod
    def of(cls, parts: Iterable["Outline"]) -> "Outline":
        """Join several outlines into a settled one."""
        whole = cls()
        for part in parts:
            whole.absorb(part)
        return whole.settled()

    def settled(self, like: "Outline | None" = None, top: bool = True) -> "Outline":
        """Forget the keys of what turns out to be a map, or is one in `like`. Call it once all is added."""
        if like and ANY_KEY in like.fields and (unnamed := [key for key in self.fields if key not in like.fields]):
            self._fold(unnamed)
        is_record = any(is_name(key) and field.seen == self.objects for key, field in self.fields.items())
        odd = [key for key in self.fields if key != ANY_KEY and not is_name(key)]
        few = len(odd) <= _FEW_ODD_KEYS and ANY_KEY not in self.fields
        enough = 2 if few and is_record else max(self.filled // 2 + 1, 2) if is_record or top else self.filled + 1
        if unnamed := [key for key in odd if self.fields[key].seen < min(enough, self.objects if top else enough)]:
            self._fold(unnamed)
        rare = [key for key, field in self.fields.items() if field.seen * 2 <= self.filled]
        alike = len({field.types for field in self.fields.values()} - {frozenset()}) == 1
        # Versions of one payload can look scattered too, so it takes more to call a whole payload a map.
        scattered = alike and len(rare) > (12 if top else 1) and len(rare) * 4 >= len(self.fields) * 3
        if scattered:
            self._fold(list(self.fields))
        elif entries := self.fields.get(ANY_KEY):  # the keys that look like names may be data as well
            least = self.filled // 2 + 1 if is_record or top else self.filled
            # Where a record has few odd keys, or they hold another type, a rare key is an optional field.
            doubtful = [
                key
                for key, it in self.fields.items()
                if not is_record or (it.types == entries.types and len(rare) > _FEW_ODD_KEYS)
            ]
            self._fold([key for key in doubtful if self.fields[key].seen < max(least, 1 if top else 2)])
        for key, field in self.fields.items():
            field.settled(like and like.fields.get(key), top=False)
        for tag, data in self.tags.items():
            data.settled(like and like.tags.get(tag), top=False)
        if self.items:
            self.items.settled(like and like.items, top=False)
        return self

    def forget_keys(self, field: Field, personal: bool = False) -> None:
        """Forget the keys that a schema takes for data: those of its maps, and undeclared ones in personal fields."""
        personal |= field.personal
        if data := [it for it in self.fields if it not in field.names and (personal or field.child(it).schemas)]:
            self._fold(data)
        for key, outline in self.fields.items():
            outline.forget_keys(field.child(key), personal)
        if self.items:
            self.items.forget_keys(field.child(0), personal)

    def _fold(self, keys: list[str]) -> None:
        values = Outline()
        for key in {*keys, ANY_KEY} & self.fields.keys():
            values.absorb(self.fields.pop(key))
        self.fields[ANY_KEY] = values

    def absorb(self, other: "Outline") -> None:
        """Add all that another outline has seen."""
        self.seen += other.seen
        self.objects += other.objects
        self.filled += other.filled
        self.scalars |= other.scalars
        for mine, theirs in ((self.fields, other.fields), (self.tags, other.tags)):
            for key, child in theirs.items():
                mine.setdefault(key, Outline()).absorb(child)
        if other.items:
            self.items = self.items or Outline()
            self.items.absorb(other.items)
        if other.is_map or self.is_map:
            self._fold(list(self.fields))
            self.is_map = True

    @property
    def types(self) -> frozenset[str]:
        """The JSON types that were seen here, apart from null."""
        containers = {OBJECT: self.objects, ARRAY: self.items, TAGGED: self.tags}
        return frozenset([*map(_family, self.scalars - {"null"}), *(it for it in containers if containers[it])])

    def paths(self, structure: Skeleton | None, path: str = "") -> Iterator[str]:
        """Yield the paths that tell one skeleton from another. A null, an empty list and a map's contents do not."""
        if structure is None or structure == "null":  # stands for what every other payload has here
            for key, field in self.fields.items():
                if key != ANY_KEY and field.seen == self.objects:
                    yield from field.paths(None, f"{path}.{key}")
            if self.items:
                yield from self.items.paths(None, f"{path}[]")
            yield path
            return
        container, parts = (_family(structure), frozenset()) if isinstance(structure, str) else structure
        yield path
        if len(self.types) > 1:
            yield f"{path} ({container})"
        if container == ARRAY and self.items:
            for item in parts or [None]:
                yield from self.items.paths(item, f"{path}[]")
        for key, part in parts if container == OBJECT else ():
            if key != ANY_KEY and key in self.fields:
                yield from self.fields[key].paths(part, f"{path}.{key}")

    def allow_gaps_of(self, other: "Outline") -> None:
        """Allow null wherever another outline has seen it, and its text where this one has text of some form."""
        self.scalars |= other.scalars & {"null", *(("string", *FORMS) if "string" in self.types else ())}
        for key in self.fields.keys() & other.fields.keys():
            self.fields[key].allow_gaps_of(other.fields[key])
        if self.items and other.items:
            self.items.allow_gaps_of(other.items)

    def schema(self, lenient: bool = False) -> dict[str, Any]:
        """Return a schema that accepts all that was added, and no other field. With `lenient`, any null or text too."""
        scalars = self.scalars - {"integer"} if "number" in self.scalars else self.scalars
        scalars = scalars | {"null"} if lenient else scalars
        forms = sorted(scalars & FORMS.keys())
        if forms and (lenient or "string" in scalars or (forms[1:] and not _TIMES.issuperset(forms))):
            scalars, forms = scalars | {"string"}, []
        choices: list[dict[str, Any]] = [{"type": "string", **FORMS[form]} for form in forms]
        if self.objects:
            choices.append(self._object(lenient))
        if self.items:
            choices.append({"type": "array", **({"items": self.items.schema(lenient)} if self.items.seen else {})})
        for tag, data in sorted(self.tags.items()):
            choices.append(_closed({"_type_": {"const": tag}, "_data_": data.schema()}, ["_type_", "_data_"]))
        if names := sorted(scalars - FORMS.keys(), key=lambda name: (name == "null", name)):
            choices.append({"type": names[0] if len(names) == 1 else names})
        if scalars == {"null"} and len(choices) == 1:
            return {}  # nothing is known of what it holds when it is set
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    def _object(self, lenient: bool) -> dict[str, Any]:
        named = {key: field for key, field in sorted(self.fields.items()) if key != ANY_KEY}
        required = [key for key, field in named.items() if field.seen == self.objects]
        schema = _closed({key: field.schema(lenient) for key, field in named.items()}, required)
        if ANY_KEY in self.fields:
            schema["additionalProperties"] = self.fields[ANY_KEY].schema()
        return {keyword: it for keyword, it in schema.items() if it or keyword == "additionalProperties"}


def _family(scalar: str) -> str:
    """Whole prices are written as integers, which makes no other shape."""
    return "number" if scalar == "integer" else "string" if scalar in FORMS else scalar


def _closed(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
