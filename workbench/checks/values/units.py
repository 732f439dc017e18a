"""The units that a field's name may have in it, such as `ms` or `cents`, and how they convert."""

from typing import NamedTuple


class Conversion(NamedTuple):
    """An amount in the new unit is the old amount times the factor, plus the offset."""

    factor: float
    offset: float


class Dimension(NamedTuple):
    """Something that is measured, such as time or money."""

    sizes: dict[str, float]  # of each unit, in the base unit
    amount_words: str  # words for an amount whose unit goes unsaid
    zeros: dict[str, float]  # where a unit's scale begins, in the base unit, if not at zero

    def conversions(self, old_units: list[str], new_units: list[str]) -> list[Conversion]:
        """List the conversions between the units in two names. A name without a unit may be in any."""
        return [self._conversion(old, new) for old in self._meant_by(old_units) for new in self._meant_by(new_units)]

    def _meant_by(self, units: list[str]) -> list[str]:
        """Of several units in one name, the smallest counts: `usd_cents` holds cents."""
        return [min(units, key=self.sizes.__getitem__)] if units else list(self.sizes)

    def _conversion(self, old: str, new: str) -> Conversion:
        shift = self.zeros.get(old, 0) - self.zeros.get(new, 0)
        return Conversion(self.sizes[old] / self.sizes[new], shift / self.sizes[new])


def _dimension(amount_words: str, sizes: dict[str, float], zeros: dict[str, float] | None = None) -> Dimension:
    """Make a dimension from tables whose keys list all the spellings of a unit."""
    return Dimension(_by_spelling(sizes), amount_words, _by_spelling(zeros or {}))


def _by_spelling(table: dict[str, float]) -> dict[str, float]:
    return {word: number for spellings, number in table.items() for word in spellings.split()}


_NAMES_OF_CURRENCIES = {"EUR": "eur euro euros", "USD": "usd dollar dollars", "GBP": "gbp pounds", "CHF": "chf francs"}
CURRENCY_OF = {name: currency for currency, names in _NAMES_OF_CURRENCIES.items() for name in names.split()}
_MAJOR_UNITS = " ".join([*CURRENCY_OF, "major"])

MONEY = _dimension(
    "amount price total cost fee balance value sum money salary",
    {_MAJOR_UNITS: 1, "cent cents pence pennies minor": 0.01, "mills": 0.001, "micros": 1e-6},
)
TIME = _dimension(
    "duration timeout ttl interval delay elapsed period time length",
    {
        "ns nanos nanoseconds": 1e-9,
        "us micros microseconds": 1e-6,
        "ms millis milliseconds": 0.001,
        "s sec secs seconds": 1,
        "m min mins minutes": 60,
        "h hr hrs hours": 3600,
        "days": 86400,
        "weeks": 604800,
    },
)
_LENGTH = _dimension(
    "distance length width height depth",
    {
        "mm millimetres millimeters": 0.001,
        "cm centimetres centimeters": 0.01,
        "m metres meters": 1,
        "km kilometres kilometers": 1000,
        "inch inches": 0.0254,
        "ft feet": 0.3048,
        "mi miles": 1609.344,
    },
)
_MASS = _dimension(
    "weight mass",
    {
        "mg milligrams": 1e-6,
        "g gram grams": 0.001,
        "kg kilos kilograms": 1,
        "tonnes": 1000,
        "oz ounces": 0.028349523125,
        "lb lbs pounds": 0.45359237,
    },
)
_VOLUME = _dimension("volume capacity", {"ml millilitres milliliters": 0.001, "cl": 0.01, "l litres liters": 1})
_DATA = _dimension("size", {"bits": 0.125, "bytes": 1, "kb kilobytes": 1e3, "mb megabytes": 1e6, "gb gigabytes": 1e9})
_BINARY_DATA = _dimension(
    "size", {"bytes": 1, "kb kib kilobytes": 2**10, "mb mib megabytes": 2**20, "gb gib gigabytes": 2**30}
)
_SHARE = _dimension(
    "rate points", {"ratio fraction": 1, "percent percentage pct": 0.01, "permille": 0.001, "bp bps basis": 1e-4}
)
_ENERGY = _dimension("energy", {"wh": 1, "kwh": 1e3, "mwh": 1e6})
_TEMPERATURE = _dimension(
    "temperature temp degrees",
    {"c celsius k kelvin": 1, "f fahrenheit": 5 / 9},
    zeros={"c celsius": 273.15, "f fahrenheit": 459.67 * 5 / 9},
)

DIMENSIONS = [MONEY, TIME, _LENGTH, _MASS, _VOLUME, _DATA, _BINARY_DATA, _SHARE, _ENERGY, _TEMPERATURE]
UNITS = {unit for dimension in DIMENSIONS for unit in dimension.sizes}
