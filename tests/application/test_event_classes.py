"""Models as schemas."""

import dataclasses
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated

import builder
import msgspec
import pydantic
import pytest
from support import codes, event, passed, write

import workbench
from workbench.commands.lock import lock
from workbench.commands.schemas import schemas
from workbench.models.model import Model
from workbench.results.findings import Refusal
from workbench.schemas.schema import Schema

HEAD = "from dataclasses import *\nfrom datetime import *\nfrom typing import *\nimport msgspec, pydantic, workbench\n"


class Validated(pydantic.BaseModel):
    at: datetime
    clock: time
    amounts: list[Decimal]
    born: Annotated[date | workbench.Forgotten, pydantic.Field(json_schema_extra={"x-personal": True})]


class Struct(msgspec.Struct):
    at: datetime
    clock: time
    amounts: list[Decimal]
    born: Annotated[date, msgspec.Meta(extra_json_schema={"x-personal": True})]


@dataclasses.dataclass
class Plain:
    at: datetime
    clock: time
    amounts: list[Decimal]
    born: date = dataclasses.field(metadata={"x-personal": True})


@pytest.mark.parametrize("cls", [Validated, Struct, Plain])
@pytest.mark.parametrize("at", [datetime(2024, 2, 29, 23, 59, 59, 120000), datetime(2023, 12, 31, tzinfo=UTC)])
def test_what_a_model_writes_is_valid_and_loads(cls, at):
    value = cls(at=at, clock=at.timetz(), amounts=[Decimal("-0.10"), Decimal("1e3")], born=at.date())
    text = value.model_dump_json().encode() if cls is Validated else msgspec.json.encode(value)
    model = Model(cls, versioned=False)
    assert Schema(model.schema).violation(text) is None and model.load(text) == value
    assert Schema(model.schema).violation(json.dumps(json.loads(text) | {"at": "2023-02-29T00:00:00"}).encode())
    assert model.schema["properties"]["born"] == {"type": "string", "format": "date", "x-personal": True}


def project(root, code, models="own_events"):
    """The module's name differs for each text, since this process keeps what it has imported."""
    name = f"own_events_{abs(hash((str(root), code)))}"
    return write(
        root,
        {
            f"{name}.py": HEAD + code,
            "workbench.toml": f"store = 'events.db'\nmodels = '{models.replace('own_events', name)}'",
        },
    )


@pytest.mark.parametrize(
    ("code", "models", "kinds"),
    [
        ("@dataclass\nclass A: n: int\nALL = {'Paid.v2': A}", "own_events:ALL", ["Paid.v2"]),
        (
            "@dataclass\nclass PaidV1: n: int\n@dataclass\nclass PaidV2: version: int = 7\nALL = PaidV1 | PaidV2",
            "own_events:ALL",
            ["Paid.v1", "Paid.v2"],
        ),
        (
            "class A(msgspec.Struct, tag='paid'): schema_version: ClassVar[int] = 3\nALL = [A]",
            "own_events:ALL",
            ["paid.v3"],
        ),
        (
            "class Base(pydantic.BaseModel): pass\nclass Part(pydantic.BaseModel): pass\n"
            "class A(Base):\n type: Literal['paid']\n version: int = 0\n parts: list[Part]",
            "own_events",
            ["paid.v1"],
        ),
    ],
)
def test_how_models_get_their_kinds(tmp_path, code, models, kinds):
    assert list(map(str, builder.load(project(tmp_path, code, models)).models)) == kinds


@pytest.mark.parametrize(
    ("fields", "widens"),
    [
        ("n: int; note: str = ''; more: int = 0", True),
        ("n: int | None; note: str = ''", True),
        ("n: int; remark: str = ''", False),
        ("n: int; note: str = 'none'", False),
        ("n: int; note: str = ''; tags: list = pydantic.Field(default_factory=list)", True),
        ("n: str; note: str = ''", False),
        ("n: int; note: str", False),
    ],
)
def test_a_released_model_is_widened_or_gets_a_version(tmp_path, fields, widens):
    code = "class Paid(pydantic.BaseModel): %s"
    assert "model-differs" in codes(builder.check_upcasters(project(tmp_path, code % "n: int; note: str = ''")))
    passed(schemas(builder.load(tmp_path)))
    passed(builder.lock(tmp_path))
    released = (file := tmp_path / "schemas/Paid/v1.json").read_text()
    (finding,) = builder.check_upcasters(project(tmp_path, code % fields)).findings
    assert ("Old events stay valid" if widens else "It needs a new version") in finding.message
    assert not schemas(builder.load(tmp_path)).ok and file.read_text() == released
    if widens:
        passed(lock(builder.load(tmp_path), widen=["Paid.v1"]))
        passed(builder.check_upcasters(tmp_path))
    else:
        with pytest.raises(Refusal):
            lock(builder.load(tmp_path), widen=["Paid.v1"])
        passed(builder.new(tmp_path, "Paid"))
        assert file.read_text() == released and "model-differs" not in codes(builder.check_upcasters(tmp_path))


def test_validators_judge_every_upcast_event_even_without_a_handler(tmp_path):
    code = "@dataclass\nclass Paid:\n n: int\n def __post_init__(self): assert self.n > 0"
    builder.make(tmp_path, {}, [event(stream, "Paid.v1", {"n": n}) for n, stream in enumerate("ab")])
    passed(schemas(builder.load(project(tmp_path, code))))
    (finding,) = builder.replay(tmp_path).findings
    assert (finding.code, finding.examples[0]["stream_id"]) == ("model-rejects", "a")
    (read,) = workbench.load(tmp_path).upcast([workbench.Event("a", "Paid", {"n": 1})])
    assert read.model.n == 1


MARKED = {"x-personal": True}


class Aliased(pydantic.BaseModel, populate_by_name=True):
    full_name: str = pydantic.Field("", alias="fullName", json_schema_extra=MARKED)
    mail: str = pydantic.Field(validation_alias=pydantic.AliasChoices("mail", "email"), json_schema_extra=MARKED)
    town: str = pydantic.Field("", serialization_alias="city", json_schema_extra=MARKED)
    inner: Plain | None = None


def test_no_name_gets_a_value_past_its_mark():
    document = Model(Aliased, versioned=False).schema
    assert (
        document["properties"]["email"]["x-personal"] and document["$defs"]["Plain"]["properties"]["born"]["x-personal"]
    )
    valid = [
        Schema(document).is_valid(b'{"email": "a", "%s": "b"}' % it) for it in (b"fullName", b"full_name", b"city")
    ]
    assert valid == [True, False, False]


@pytest.mark.parametrize(("old", "new", "written"), [("", "True", True), ("True", "False", True), ("True", "", False)])
def test_a_released_file_follows_its_models_marks_but_loses_none(tmp_path, old, new, written):
    def marked(mark):
        metadata = mark and f"metadata={{'x-personal': {mark}}}"
        return builder.load(project(tmp_path, f"@dataclass\nclass Paid: n: int = field({metadata})"))

    passed(schemas(marked(old)))
    passed(builder.lock(tmp_path))
    assert codes(builder.check_upcasters(marked(new))) == ["model-differs"]
    assert schemas(marked(new)).ok == written
