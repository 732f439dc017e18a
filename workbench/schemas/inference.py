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
        self.seen = 0  # values
        self.objects = 0  # the values that were objects
        self.filled = 0  # the objects that had any key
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

        if container == TAGGED:
            for tag, data in parts:
                self.tags.setdefault(tag, Outline()).add(data, count)
        else:
            self._add_object(parts, count)
        self._limit_fields()

    def _add_object(self, parts: frozenset[Any], count: int) -> None:
        self.objects += count
        if parts:
            self.filled += count
        for key, part in parts:
            self.fields.setdefault(ANY_KEY if self.is_map else key, Outline()).add(part, count)

    def _limit_fields(self) -> None:
        """Keep memory bounded: give up the keys that are no names, and then all keys."""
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
        if like and ANY_KEY in like.fields:
            self._fold_if_any([key for key in self.fields if key not in like.fields])

        is_record = any(is_name(key) and field.seen == self.objects for key, field in self.fields.items())
        self._fold_odd_keys(is_record, top)
        rare_keys = sum(field.seen * 2 <= self.filled for field in self.fields.values())
        if self._is_scattered(rare_keys, top):
            self._fold(list(self.fields))
        elif ANY_KEY in self.fields:
            self._fold_doubtful_names(rare_keys, is_record, top)

        self._settle_children(like)
        return self

    def _fold_odd_keys(self, is_record: bool, top: bool) -> None:
        """Take the keys that do not look like names for data, unless enough objects have them."""
        odd = [key for key in self.fields if key != ANY_KEY and not is_name(key)]
        if is_record and len(odd) <= _FEW_ODD_KEYS and ANY_KEY not in self.fields:
            enough = 2
        elif is_record or top:
            enough = max(self.filled // 2 + 1, 2)
        else:
            enough = self.filled + 1
        if top:
            enough = min(enough, self.objects)
        self._fold_if_any([key for key in odd if self.fields[key].seen < enough])

    def _is_scattered(self, rare_keys: int, top: bool) -> bool:
        """Tell whether most keys are rare and all hold the same types, as in a map."""
        alike = len({field.types for field in self.fields.values()} - {frozenset()}) == 1
        # Versions of one payload can look scattered too, so it takes more to call a whole payload a map.
        most_in_a_record = 12 if top else 1
        return alike and rare_keys > most_in_a_record and rare_keys * 4 >= len(self.fields) * 3

    def _fold_doubtful_names(self, rare_keys: int, is_record: bool, top: bool) -> None:
        """Where some keys are data, the uncommon keys that look like names may be data as well."""
        entries = self.fields[ANY_KEY]
        enough = self.filled // 2 + 1 if is_record or top else self.filled
        enough = max(enough, 1 if top else 2)
        # Where a record has few odd keys, or they hold another type, a rare key is an optional field.
        doubtful = [
            key
            for key, field in self.fields.items()
            if not is_record or (field.types == entries.types and rare_keys > _FEW_ODD_KEYS)
        ]
        self._fold([key for key in doubtful if self.fields[key].seen < enough])

    def _settle_children(self, like: "Outline | None") -> None:
        for key, field in self.fields.items():
            field.settled(like and like.fields.get(key), top=False)
        for tag, data in self.tags.items():
            data.settled(like and like.tags.get(tag), top=False)
        if self.items:
            self.items.settled(like and like.items, top=False)

    def forget_keys(self, field: Field, personal: bool = False) -> None:
        """Forget the keys that a schema takes for data: those of its maps, and undeclared ones in personal fields."""
        personal |= field.personal
        undeclared = [key for key in self.fields if key not in field.names]
        self._fold_if_any([key for key in undeclared if personal or field.child(key).schemas])
        for key, outline in self.fields.items():
            outline.forget_keys(field.child(key), personal)
        if self.items:
            self.items.forget_keys(field.child(0), personal)

    def _fold_if_any(self, keys: list[str]) -> None:
        if keys:
            self._fold(keys)

    def _fold(self, keys: list[str]) -> None:
        """Take these keys for data: join their outlines under ANY_KEY."""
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
        return frozenset([*map(_family, self.scalars - {"null"}), *(name for name in containers if containers[name])])

    def paths(self, structure: Skeleton | None, path: str = "") -> Iterator[str]:
        """Yield the paths that tell one skeleton from another. A null, an empty list and a map's contents do not."""
        if structure is None or structure == "null":
            yield from self._common_paths(path)
            return

        container, parts = (_family(structure), frozenset()) if isinstance(structure, str) else structure
        yield path
        if len(self.types) > 1:
            yield f"{path} ({container})"
        if container == ARRAY and self.items:
            for item in parts or [None]:
                yield from self.items.paths(item, f"{path}[]")
        elif container == OBJECT:
            for key, part in parts:
                if key != ANY_KEY and key in self.fields:
                    yield from self.fields[key].paths(part, f"{path}.{key}")

    def _common_paths(self, path: str) -> Iterator[str]:
        """Yield the paths that every value here has. A null or an empty list stands for these."""
        for key, field in self.fields.items():
            if key != ANY_KEY and field.seen == self.objects:
                yield from field._common_paths(f"{path}.{key}")
        if self.items:
            yield from self.items._common_paths(f"{path}[]")
        yield path

    def allow_gaps_of(self, other: "Outline") -> None:
        """Allow null wherever another outline has seen it, and its text where this one has text of some form."""
        gaps = {"null", "string", *FORMS} if "string" in self.types else {"null"}
        self.scalars |= other.scalars & gaps
        for key in self.fields.keys() & other.fields.keys():
            self.fields[key].allow_gaps_of(other.fields[key])
        if self.items and other.items:
            self.items.allow_gaps_of(other.items)

    def schema(self, lenient: bool = False) -> dict[str, Any]:
        """Return a schema that accepts all that was added, and no other field. With `lenient`, any null or text too."""
        scalars, forms = self._scalars_and_forms(lenient)
        choices: list[dict[str, Any]] = [{"type": "string", **FORMS[form]} for form in forms]
        if self.objects:
            choices.append(self._object(lenient))
        if self.items:
            choices.append(_array_of(self.items, lenient))
        for tag, data in sorted(self.tags.items()):
            choices.append(_closed({"_type_": {"const": tag}, "_data_": data.schema()}, ["_type_", "_data_"]))
        if names := sorted(scalars - FORMS.keys(), key=lambda name: (name == "null", name)):
            choices.append({"type": names[0] if len(names) == 1 else names})
        if scalars == {"null"} and len(choices) == 1:
            return {}  # nothing is known of what it holds when it is set
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    def _scalars_and_forms(self, lenient: bool) -> tuple[set[str], list[str]]:
        """Return the scalars to allow, and the forms that text must have. Mixed forms make any text valid."""
        scalars = set(self.scalars)
        if "number" in scalars:
            scalars.discard("integer")
        if lenient:
            scalars.add("null")

        forms = sorted(scalars & FORMS.keys())
        is_mixed = "string" in scalars or (len(forms) > 1 and not _TIMES.issuperset(forms))
        if forms and (lenient or is_mixed):
            return scalars | {"string"}, []
        return scalars, forms

    def _object(self, lenient: bool) -> dict[str, Any]:
        named = {key: field for key, field in sorted(self.fields.items()) if key != ANY_KEY}
        required = [key for key, field in named.items() if field.seen == self.objects]
        schema = _closed({key: field.schema(lenient) for key, field in named.items()}, required)
        if ANY_KEY in self.fields:
            schema["additionalProperties"] = self.fields[ANY_KEY].schema()
        return {keyword: value for keyword, value in schema.items() if value or keyword == "additionalProperties"}


def _family(scalar: str) -> str:
    """Return a scalar's JSON type. Whole prices are written as integers, which must make no other shape."""
    if scalar == "integer":
        return "number"
    return "string" if scalar in FORMS else scalar


def _array_of(items: Outline, lenient: bool) -> dict[str, Any]:
    if not items.seen:  # every array was empty
        return {"type": "array"}
    return {"type": "array", "items": items.schema(lenient)}


def _closed(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
