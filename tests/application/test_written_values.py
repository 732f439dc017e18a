"""A model's schema accepts all that the model writes, and notices what makes the model load less."""

import dataclasses
import enum
import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from typing import Annotated
from uuid import UUID

import msgspec
import pydantic
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import Field, PlainSerializer

from workbench.checks.models import differs, why_not_wider
from workbench.models.model import Model
from workbench.schemas.schema import Schema


class Right(enum.IntFlag):
    READ = 1
    WRITE = 2
    OWN = 8


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-9, minutes=-30))])
MOMENTS = st.datetimes(datetime(1000, 1, 1), datetime(2399, 1, 1), timezones=ZONES)
RIGHTS = st.sets(st.sampled_from([1, 2, 8])).map(sum).map(Right)
PATTERNS = [r"^[\w .-]+$", r"^\d{2}\s\w$", r"^[^\W\d_]+$", r"^.+$"]
LINKS = st.text("a/[]|{}^%?#= ü", max_size=8).map("https://shop.invalid/{}".format)

COMMON = {
    "duration": (timedelta, st.timedeltas()),
    "moment": (datetime, MOMENTS),
    "day": (date, st.dates()),
    "clock": (time, st.times(timezones=ZONES)),
    "times": (tuple[datetime, time, bytes], st.tuples(MOMENTS, st.times(), st.just(b"a"))),
    "decimal": (Decimal, st.decimals(-(10**9), 10**9, places=9)),
    "flags": (list[Right] | None, st.lists(RIGHTS)),
    "bytes": (bytes, st.text().map(str.encode)),
    "id": (UUID, st.uuids()),
    "by level": (dict[Level, int], st.dictionaries(st.sampled_from(Level), st.integers(0, 9))),
    "by duration": (dict[timedelta, int], st.dictionaries(st.timedeltas(), st.just(1))),
    "set": (frozenset[float], st.frozensets(st.floats(allow_nan=False, allow_infinity=False))),
}
ONLY_PYDANTIC = {
    "link": (pydantic.HttpUrl, LINKS),
    "any link": (pydantic.AnyUrl | None, LINKS | st.just("mailto:a b")),
    "address": (pydantic.IPvAnyAddress, st.ip_addresses()),
    "fraction": (Fraction, st.fractions()),
    "regex": (re.Pattern, st.sampled_from([r"a\Z", "(?#note)a"])),
    "short bytes": (pydantic.conbytes(min_length=2), st.text(min_size=1).map(str.encode)),
    "any case": (Annotated[str, Field(pattern=re.compile("^[a-z]+$", re.IGNORECASE))], st.text("aB", min_size=1)),
    "seconds": (Annotated[datetime, PlainSerializer(lambda at: at.timestamp())], MOMENTS),
    "text": (Annotated[int, PlainSerializer(str, return_type=str)], st.integers()),
    "hex": (Annotated[UUID, PlainSerializer(lambda id: id.hex, return_type=str)], st.uuids()),
}
CONFIGS = [{}, {"ser_json_timedelta": "float", "ser_json_bytes": "base64", "val_json_bytes": "base64"}]


def model_of(annotation, config=None):
    return pydantic.create_model("Event", value=(annotation, ...), __config__=config)


def schema_of(cls):
    return Schema(Model(cls, versioned=False).schema)


def assert_accepts_what_it_writes(cls, values):
    schema = schema_of(cls)

    @settings(max_examples=25, derandomize=True, database=None, deadline=None)
    @given(values)
    def accepts(value):
        try:
            event = cls(value=value)
        except pydantic.ValidationError:
            assume(False)
        text = event.model_dump_json().encode() if isinstance(event, pydantic.BaseModel) else msgspec.json.encode(event)
        assert schema.violation(text) is None, text

    accepts()


@pytest.mark.parametrize("name", [*COMMON, *ONLY_PYDANTIC])
def test_what_pydantic_writes_is_valid(name):
    annotation, values = (COMMON | ONLY_PYDANTIC)[name]
    for config in CONFIGS:
        assert_accepts_what_it_writes(model_of(annotation, config), values)


@pytest.mark.parametrize("name", COMMON)
@pytest.mark.parametrize("make", [msgspec.defstruct, dataclasses.make_dataclass])
def test_what_msgspec_writes_is_valid(make, name):
    annotation, values = COMMON[name]
    assert_accepts_what_it_writes(make("Event", [("value", annotation)]), values)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_takes_every_script(pattern):
    values = st.sampled_from([text for text in ("Müller", "山 ß-7", "٣7\u00a0ü", "a\rb") if re.search(pattern, text)])
    assert_accepts_what_it_writes(model_of(Annotated[str, Field(pattern=pattern)]), values)
    struct = msgspec.defstruct("Event", [("value", Annotated[str, msgspec.Meta(pattern=pattern)])])
    assert_accepts_what_it_writes(struct, values)
    assert schema_of(struct).violation(b'{"value": ""}')


class Computed(pydantic.BaseModel, extra="forbid"):
    value: timedelta

    @pydantic.computed_field
    def twice(self) -> timedelta:
        return self.value * 2


class Packed(pydantic.BaseModel):
    value: int

    @pydantic.model_serializer
    def pack(self) -> str:
        return str(self.value)

    @pydantic.model_validator(mode="before")
    @classmethod
    def unpack(cls, given):
        return {"value": given} if isinstance(given, str) else given


def test_computed_fields_and_the_serializers_of_whole_models():
    assert_accepts_what_it_writes(Computed, st.timedeltas(timedelta(0), timedelta(days=9)))
    assert_accepts_what_it_writes(Packed, st.integers())
    assert_accepts_what_it_writes(model_of(list[Packed]), st.lists(st.builds(Packed, value=st.integers())))


def digits(**limits):
    return Annotated[Decimal, Field(**limits)]


UNANNOTATED = PlainSerializer(lambda value: value)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (Decimal, digits(max_digits=5)),
        (digits(max_digits=9) | None, digits(max_digits=5) | None),
        (list[digits(ge=-1)], list[digits(ge=0)]),
        (digits(max_digits=7, decimal_places=2), digits(max_digits=5, decimal_places=2)),
        (pydantic.AnyUrl, pydantic.AnyHttpUrl),
        (pydantic.AnyHttpUrl, pydantic.HttpUrl),
        (UUID, pydantic.UUID4),
        (date, pydantic.PastDate),
        (timedelta, Annotated[timedelta, Field(le=timedelta(hours=1))]),
        (str, IPv4Address),
        (str, pydantic.IPvAnyAddress),
        (dict[str, int], dict[int, int]),
        (Annotated[int, UNANNOTATED], Annotated[int, Field(gt=0), UNANNOTATED]),
        (Annotated[int, PlainSerializer(str, return_type=str)], int),
    ],
)
def test_a_model_that_loads_less_is_noticed(wide, narrow):
    before = schema_of(model_of(wide))
    after = schema_of(model_of(narrow))
    assert differs(Model(model_of(narrow), versioned=False), before)
    assert why_not_wider(before, after)
    assert why_not_wider(after, before) is None


def test_more_decimal_places_leave_fewer_digits_before_the_point():
    before = schema_of(model_of(digits(max_digits=5, decimal_places=2)))
    after = schema_of(model_of(digits(max_digits=5, decimal_places=3)))
    assert "whole_digits" in why_not_wider(before, after)
