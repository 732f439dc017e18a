"""Many JSON values side by side. What stands at one place in all of them is a column, which is quick to look at."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from workbench.json_values.paths import ABSENT

K = TypeVar("K", bound=Hashable)


class ValueColumn(NamedTuple):
    """Some values, each with the number of its document."""

    values: Sequence[Any]
    owners: Sequence[int]

    @classmethod
    def of(cls, values: Sequence[Any]) -> "ValueColumn":
        """Number some documents from 0."""
        return cls(values, range(len(values)))

    def grouped(self, keys: Sequence[K]) -> "dict[K, ValueColumn]":
        """Split the column by a key for each value."""
        if keys and keys.count(keys[0]) == len(keys):
            return {keys[0]: self}
        places: dict[K, list[int]] = defaultdict(list)
        for at, key in enumerate(keys):
            places[key].append(at)
        return {key: self._taken(indexes) for key, indexes in places.items()}

    def _taken(self, indexes: list[int]) -> "ValueColumn":
        values, owners = self
        return ValueColumn([values[at] for at in indexes], [owners[at] for at in indexes])

    def where(self, wanted: Iterable[object]) -> "ValueColumn":
        """Keep the values for which `wanted` has something true, in their order."""
        mask = list(wanted)
        return self if all(mask) else ValueColumn(list(compress(self.values, mask)), list(compress(self.owners, mask)))

    def by_owner(self) -> dict[int, list[Any]]:
        """Return the values of each document that has any."""
        found: dict[int, list[Any]] = defaultdict(list)
        for owner, value in zip(self.owners, self.values, strict=True):
            found[owner].append(value)
        return found

    def at(self, key: str) -> "ValueColumn":
        """Return what each object of a column has under a key, or ABSENT."""
        try:
            return ValueColumn(list(map(itemgetter(key), self.values)), self.owners)
        except KeyError:
            return ValueColumn([value.get(key, ABSENT) for value in self.values], self.owners)

    def by_type(self) -> "dict[type, ValueColumn]":
        """Split the column by the types of its values."""
        return self.grouped(list(map(type, self.values)))

    def by_keys(self) -> "dict[tuple[str, ...], ValueColumn]":
        """Split a column of objects by the keys that they have, in their order."""
        return self.grouped(list(map(tuple, self.values)))

    def fields(self) -> "Iterator[ValueColumn]":
        """Yield a column for each key, of objects that have the same keys in the same order."""
        return (ValueColumn(values, self.owners) for values in zip(*map(dict.values, self.values), strict=True))

    def items(self) -> "ValueColumn":
        """Return the items of a column of arrays, or the keys of one of objects."""
        owners = chain.from_iterable(map(repeat, self.owners, map(len, self.values)))
        return ValueColumn(list(chain.from_iterable(self.values)), list(owners))
