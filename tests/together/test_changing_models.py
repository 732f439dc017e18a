"""Changing a model is `wb new` and a check, however the model, its version and the steps are kept."""

import json
import re
import shutil
import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path

import builder
import pytest
from support import codes, event, make_store, passed, write

from workbench import split, upcast
from workbench.errors import WorkbenchError

HEAD = """\
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, ClassVar, Literal
import msgspec
from pydantic import BaseModel, Field, HttpUrl
"""
CHECK = "check-upcasters"


class Shop:
    """A project with models, on which commands run as they are typed."""

    def __init__(self, root):
        self.root = root

    def begin(self, classes, models="shop_events", config="", files=None, is_released=True):
        self.models(classes)
        write(self.root, {"workbench.toml": f"store = 'events.db'\nmodels = '{models}'\n{config}", **(files or {})})
        passed(self.run("new"))
        if is_released:
            passed(self.run("lock"))

    def models(self, classes):
        write(self.root, {"shop_events.py": HEAD + textwrap.dedent(classes)})

    def store(self, *events):
        make_store(self.root / "events.db", [event(f"s{number}", *each) for number, each in enumerate(events)])

    def run(self, line):
        return builder.typed(self.root, line)

    def text(self, name):
        return (self.root / name).read_text()

    def edit(self, name, old, new):
        builder.ProjectFolder(self.root).edit(name, old, new)

    def fill_in(self, name, *statements):
        """Replace each TODO of a step, from the top."""
        for statement in statements:
            (self.root / name).write_text(re.sub("raise NotImplementedError.*", statement, self.text(name), count=1))

    def files(self):
        return {file: file.read_bytes() for file in self.root.rglob("*") if file.is_file()}

    def versions(self, type):
        return sorted(file.stem for file in (self.root / "schemas" / type).iterdir())


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


STATED = {
    "nowhere": ("class Paid(BaseModel):\n    due: str", "shop_events"),
    "class attribute": ("class Paid(BaseModel):\n    schema_version: ClassVar[int] = 1\n    due: str", "shop_events"),
    "field": ("class Paid(BaseModel):\n    version: Literal[1] = 1  # für 1\n    due: str", "shop_events"),
    "tag": ("class Paid(msgspec.Struct, tag='Paid.v1'):\n    due: str", "shop_events"),
    "key": ("class Paid(BaseModel):\n    due: str\nALL = {'Paid.v1': Paid}", "shop_events:ALL"),
    "pair": ("class Paid(BaseModel):\n    due: str\nALL = {('Paid', 1): Paid}", "shop_events:ALL"),
}


@pytest.mark.parametrize("where", STATED)
def test_a_rename_gets_its_version_wherever_that_is_stated(shop, where):
    classes, models = STATED[where]
    shop.begin(classes, models)
    shop.edit("shop_events.py", "due", "payable")
    before = shop.text("shop_events.py")
    report = passed(shop.run("new"))
    assert report.counts == {"todo": 0} and "taken for a rename" in str(report.notes)
    assert shop.text("shop_events.py") == before.replace("1", "2").replace("für 2", "für 1")
    assert ("raised the version" in str(report.notes)) == (where != "nowhere")
    assert "down=back_to_paid_v1" in shop.text("upcasters/paid_v2.py")
    assert "nothing was written" in shop.run("new").summary
    if where in ("field", "tag"):
        passed(shop.run(CHECK))


def test_a_version_that_was_raised_first_wins_over_widening(shop):
    shop.begin("class Paid(BaseModel):\n    schema_version: ClassVar[int] = 1\n    way: Literal['a', 'b']")
    shop.models("class Paid(BaseModel):\n    schema_version: ClassVar[int] = 2\n    way: Literal['a', 'b', 'c']")
    assert passed(shop.run("new Paid")).counts == {"todo": 0}
    assert shop.versions("Paid") == ["v1", "v2"]
    passed(shop.run(CHECK))


@pytest.mark.parametrize(
    ("classes", "models", "says", "typed"),
    [
        (
            "class PaidV1(BaseModel):\n    schema_version: ClassVar[int] = 1\n    due: str",
            "shop_events",
            "Rename the class to PaidV2",
            ("1", "2"),
        ),
        (
            "class Base(BaseModel):\n    schema_version: ClassVar[int] = 1\nclass Paid(Base):\n    due: str",
            "shop_events",
            "write `schema_version: ClassVar[int] = 2`",
            ("(Base):", "(Base):\n    schema_version: ClassVar[int] = 2"),
        ),
        (
            "class Paid(BaseModel):\n    due: str\nALL = dict([('Paid.v1', Paid)])",
            "shop_events:ALL",
            "from 'Paid.v1' to 'Paid.v2'",
            ("Paid.v1", "Paid.v2"),
        ),
    ],
    ids=["class name", "inherited", "computed key"],
)
def test_a_version_that_cannot_be_raised_safely_is_left_to_the_user(shop, classes, models, says, typed):
    shop.begin(classes, models)
    shop.edit("shop_events.py", "due", "payable")
    before = shop.files()
    with pytest.raises(WorkbenchError, match=re.escape(says)):
        shop.run("new")
    assert shop.files() == before
    shop.edit("shop_events.py", *typed)
    passed(shop.run("new"))
    assert shop.versions("Paid") == ["v1", "v2"]


def test_a_new_member_and_a_new_class_need_no_version(shop):
    shop.begin("class Paid(BaseModel):\n    way: Literal['a', 'b']\n    took: timedelta")
    shop.edit("shop_events.py", "'b']", "'b', 'c']\n    note: str = ''")
    shop.edit("shop_events.py", "class Paid", "class Closed(BaseModel):\n    why: str\nclass Paid")
    passed(shop.run("new"))
    assert shop.versions("Paid") == shop.versions("Closed") == ["v1"]
    passed(shop.run(CHECK))


@pytest.mark.parametrize(("stored", "versions"), [({"n": 1}, ["v1"]), ({"n": 1, "note": "a"}, ["v1", "v2"])])
def test_an_unreleased_schema_is_rewritten_unless_stored_values_would_be_lost(shop, stored, versions):
    shop.begin("class Paid(BaseModel):\n    n: int\n    note: str = ''", is_released=False)
    shop.store(("Paid.v1", stored))
    shop.edit("shop_events.py", "note", "remark")
    passed(shop.run("new"))
    assert shop.versions("Paid") == versions
    passed(shop.run("replay"))


def test_a_rewritten_version_has_its_step_drafted_anew(shop):
    shop.begin("class Paid(BaseModel):\n    due: str")
    for old, new in (("due", "payable"), ("payable", "owed")):
        shop.edit("shop_events.py", old, new)
        report = passed(shop.run("new"))
    assert "delete it and run `wb new`" in report.notes[1]
    (shop.root / "upcasters/paid_v2.py").unlink()
    passed(shop.run("new"))
    assert "owed" in shop.text("upcasters/paid_v2.py") and shop.versions("Paid") == ["v1", "v2"]


@pytest.mark.parametrize("field", ["wait_ms", "wait_s"], ids=["in the name", "in the meaning"])
def test_a_change_of_unit_is_a_todo_in_both_directions(shop, field):
    shop.begin("class Paid(BaseModel):\n    wait_s: int")
    shop.edit("shop_events.py", "wait_s", field)
    assert passed(shop.run("new Paid")).counts == {"todo": 1}
    assert "step-crashed" in codes(shop.run(CHECK))
    shop.fill_in("upcasters/paid_v2.py", f"data['{field}'] //= 1000", f"data['{field}'] *= 1000")
    if field == "wait_ms":
        passed(shop.run(CHECK))


@pytest.mark.parametrize(
    ("old", "new", "todo"),
    [
        ("euros: Decimal", "cents: int", "convert 'cents' from the unit of 'euros'"),
        ("total: Decimal", "total: Decimal = Field(max_digits=5)", "the new `max_digits`"),
    ],
)
def test_what_no_schema_can_convert_is_a_todo(shop, old, new, todo):
    shop.begin(f"class Paid(BaseModel):\n    {old}")
    shop.edit("shop_events.py", old, new)
    assert passed(shop.run("new")).counts == {"todo": 1}
    assert todo in shop.text("upcasters/paid_v2.py")


def test_old_events_keep_their_old_default(shop):
    shop.begin("class Paid(BaseModel):\n    currency: str = 'EUR'")
    shop.edit("shop_events.py", "EUR", "CHF")
    passed(shop.run("new"))
    assert 'data["currency"] = "EUR"' in shop.text("upcasters/paid_v2.py")
    passed(shop.run(CHECK))


@pytest.mark.parametrize(
    ("module", "setting"),
    [
        ('"""Steps."""\n\nimport json\n', "upcasters = 'steps'"),
        ("from workbench import drop\n", "upcasters = 'steps.py'"),
        ("def upcast(events):\n    return events\n\npaid_v2 = 1\n", "upcasters = 'steps'"),
    ],
)
def test_steps_in_one_module_are_appended_to(shop, module, setting):
    shop.begin("class Paid(BaseModel):\n    due: str", config=setting, files={"steps.py": module})
    shop.store(("Paid.v1", {"due": "a"}))
    shop.edit("shop_events.py", "due", "payable")
    assert "Drafted steps.py" in passed(shop.run("new")).summary
    assert module.splitlines()[-1] in shop.text("steps.py")
    assert passed(shop.run("replay")).counts["events_read"] == 1


@pytest.mark.parametrize(
    ("moved", "there", "line"),
    [
        ("street: str\n    city: str", "street: str\n    city: str", "new"),
        ("coupon: str | None = None", "coupon: str", "new Placed"),
    ],
)
def test_fields_that_went_to_a_new_model_are_split_off(shop, moved, there, line):
    kept = "class Placed(BaseModel):\n    order: int\n    total: Decimal\n"
    shop.begin(f"{kept}    {moved}")
    shop.models(f"{kept}class Added(BaseModel):\n    type: Literal['Added'] = 'Added'\n    order: int\n    {there}")
    assert passed(shop.run(line)).counts == {"todo": 0}
    assert '@split("Placed.v1", into=["Placed.v2", "Added.v1"], down=' in shop.text("upcasters/placed_v2.py")
    passed(shop.run(CHECK))


def test_every_command_notices_a_changed_model_and_its_fix_works(shop):
    shop.begin("class Paid(BaseModel):\n    units: int = 0")
    shop.store(("Paid.v1", {"units": 40}))
    shop.edit("shop_events.py", "units", "count")
    lines = ("replay", "verify", "explain s0", "compare --base .", "migrate", "repair x", "check-deploy --base .")
    for line in lines:
        (finding,) = shop.run(line).findings
        assert (finding.code, finding.fix) == ("model-differs", "Run `wb new`.")
        assert "wb " not in finding.message
    passed(shop.run("new"))
    passed(shop.run("replay"))


def test_the_class_of_an_old_version_must_stay_as_it_is(shop):
    shop.begin("class PaidV1(BaseModel):\n    n: int\nclass PaidV2(BaseModel):\n    n: float")
    shop.store(("Paid.v1", {"n": 1}))
    shop.edit("shop_events.py", "n: int", "n: str")
    (finding,) = shop.run("replay").findings
    assert finding.fix.startswith("Undo the change to PaidV1")
    with pytest.raises(WorkbenchError, match="Undo the change to PaidV1"):
        shop.run("new")
    shop.edit("shop_events.py", "n: str", "n: int")
    passed(shop.run("replay"))


def test_a_team_adopts_its_models_in_one_run(shop):
    shop.models("""
        class Line(BaseModel):
            quantity: int = Field(ge=1, le=99)
        class Subscribed(BaseModel):
            plan: Literal["basic", "pro"] | None
            tier: Literal["gold", "iron"]
            code: str = Field(pattern=r"^[A-Z]\\w$")
            seats: int = Field(ge=1, le=500)
            mail: str = Field(json_schema_extra={"x-personal": True})
            lines: list[Line] = Field(min_length=1)
        """)
    common = {"plan": "pro", "code": "Aü", "seats": 2, "mail": "a", "lines": [{"quantity": 1}]}
    old = {**common, "metal": "gold"}
    shop.store(
        *[("Subscribed.v1", old)] * 30,
        ("Subscribed.v1", {**old, "plan": None, "seats": 0}),
        ("Subscribed.v2", {**common, "tier": "iron"}),
    )
    assert "`wb new`" in passed(shop.run("init --store events.db --models shop_events")).notes[-1]
    fields = json.loads(shop.text("schemas/Subscribed/v1.json"))["properties"]
    assert fields["seats"] == {"type": "integer", "maximum": 500}  # one event breaks the minimum
    assert fields["metal"]["enum"] == ["gold", "iron"] and fields["mail"]["x-personal"]
    assert passed(shop.run("new")).counts == {"todo": 1}
    shop.fill_in("upcasters/subscribed_v2.py", 'data["seats"] = max(data["seats"], 1)')
    shop.edit("upcasters/subscribed_v2.py", 'to="Subscribed.v2"', 'to="Subscribed.v2", narrows=["seats"]')
    passed(shop.run(CHECK))


def test_a_class_that_no_stored_event_fits_is_the_next_version(shop):
    shop.models("class Paid(BaseModel):\n    payable: str")
    shop.store(("Paid.v1", {"due": "a"}))
    passed(shop.run("init --store events.db --models shop_events"))
    assert shop.versions("Paid") == ["v1", "v2"]
    passed(shop.run("new"))
    passed(shop.run("replay"))


def test_files_of_format_1_go_on_passing_until_they_are_completed(shop):
    shutil.copytree(Path(__file__).parents[1] / "formats/models-1", shop.root, dirs_exist_ok=True)
    before = shop.files()
    passed(shop.run(CHECK))
    passed(shop.run("schemas"))
    assert shop.files() == before

    shop.edit("shop_events.py", "lasted: timedelta", "length: timedelta")
    assert codes(shop.run(CHECK)) == ["model-differs"]
    shop.edit("shop_events.py", "length: timedelta", "lasted: timedelta")

    assert "Commit workbench.lock" in passed(shop.run("new")).summary
    assert shop.versions("Called") == ["v1"]
    shop.store(("Timed.v1", {"took": "PT12.5S", "rights": 3}))
    passed(shop.run("replay"))
    shop.edit("shop_events.py", "max_digits=9", "max_digits=5")
    assert codes(shop.run(CHECK)) == ["model-differs"]


def test_a_file_of_format_1_can_be_widened(shop):
    shutil.copytree(Path(__file__).parents[1] / "formats/models-1", shop.root, dirs_exist_ok=True)
    shop.edit("shop_events.py", "lasted: timedelta", "lasted: timedelta\n    note: str = ''")
    passed(shop.run("lock --widen Called.v1"))
    passed(shop.run(CHECK))


OPENED = "class Opened(BaseModel):\n    n: int\n"
PAID = "class Paid(BaseModel):\n    order: int\n    cents: int\n    street: str\n"


@pytest.mark.parametrize(
    ("classes", "file", "line"),
    [
        (PAID.replace("Paid", "Settled"), "settled_v1", 'rename("Paid.v1", to="Settled.v1")'),
        (
            "class Charged(BaseModel):\n    order: int\n    cents: int\n"
            "class Sent(BaseModel):\n    order: int\n    street: str\n"
            "class Seen(BaseModel):\n    order: int\n",
            "charged_v1",
            '@split("Paid.v1", into=["Charged.v1", "Sent.v1"]',
        ),
    ],
    ids=["rename", "split"],
)
def test_a_class_that_is_replaced_gets_a_step(shop, classes, file, line):
    shop.begin(OPENED + PAID)
    shop.models(OPENED + classes)
    assert "The class of Paid.v1 is gone" in str([finding.message for finding in shop.run(CHECK).findings])
    assert passed(shop.run("new")).counts == {"todo": 0}
    assert line in shop.text(f"upcasters/{file}.py")
    assert "nothing was written" in shop.run("new").summary


@pytest.mark.parametrize("classes", ["", PAID.replace("Paid", "Won") + PAID.replace("Paid", "Lost")])
def test_a_class_without_one_clear_heir_gets_a_drop_that_fails_until_it_has_a_reason(shop, classes):
    shop.begin(OPENED + PAID)
    shop.models(OPENED + classes)
    assert passed(shop.run("new")).counts == {"todo": 1}
    assert set(codes(shop.run(CHECK))) == {"model-differs"}
    shop.edit("upcasters/drop_paid_v1.py", "TODO: say why", "since")
    passed(shop.run(CHECK))


def test_a_schema_that_is_kept_by_hand_needs_no_class(shop):
    shop.begin(OPENED + PAID)
    shop.models(OPENED)
    write(shop.root, {"schemas/Paid/v1.json": re.sub('"x-model-format": 2,', "", shop.text("schemas/Paid/v1.json"))})
    passed(shop.run(CHECK))


@pytest.mark.parametrize(
    "user", ["class Refunded(BaseModel):\n    original: Paid", "class Refunded(Paid):\n    n: int"]
)
def test_an_event_stays_a_model_when_another_model_uses_it(shop, user):
    shop.begin(PAID)
    shop.models(PAID.replace("cents", "total") + user)
    passed(shop.run("new"))
    assert shop.versions("Paid") == ["v1", "v2"]


PAIR = "from typing import NamedTuple\nclass Pair(NamedTuple):\n    source: str\n    target: str\n"
BY_POSITION = {
    "array_like": "class Moved(msgspec.Struct, array_like=True, tag=True):\n    source: str\n    target: str\n",
    "in a struct": PAIR + "class Moved(msgspec.Struct):\n    pairs: list[Pair]",
    "in pydantic": PAIR + "class Moved(BaseModel):\n    pairs: tuple[Pair, int]\n    last: Pair | None",
}


def swap(shop):
    shop.edit("shop_events.py", "source: str\n    target: str", "target: str\n    source: str")


@pytest.mark.parametrize("where", BY_POSITION)
def test_fields_that_change_places_need_a_version_and_a_conversion(shop, where):
    shop.begin(BY_POSITION[where])
    swap(shop)
    assert set(codes(shop.run(CHECK))) == {"model-differs"}
    assert "TODO: reorder the values" in str(passed(shop.run("new")).notes)
    assert shop.versions("Moved") == ["v1", "v2"]


def test_stored_events_keep_an_unreleased_order_from_being_rewritten(shop):
    shop.begin(BY_POSITION["array_like"], is_released=False)
    shop.store(("Moved.v1", ["Moved", "a", "b"]))
    swap(shop)
    passed(shop.run("new"))
    assert shop.versions("Moved") == ["v1", "v2"]


def test_a_file_without_positions_passes_and_is_completed(shop):
    shop.begin(BY_POSITION["in a struct"])
    shop.edit("schemas/Moved/v1.json", "x-positions", "x-other")
    passed(shop.run(CHECK))
    passed(shop.run("new"))
    assert "x-positions" in shop.text("schemas/Moved/v1.json")


def test_a_lost_mark_is_to_be_restored_and_gets_no_version(shop):
    shop.begin("class Opened(BaseModel):\n    email: str = Field(json_schema_extra={'x-personal': True})")
    shop.models("class Opened(BaseModel):\n    email: str")
    assert [finding.fix[:7] for finding in shop.run("new").findings] == ["Restore"]
    assert shop.versions("Opened") == ["v1"]


def test_a_change_of_meaning_is_refused_where_the_store_records_no_version(shop):
    with closing(sqlite3.connect(shop.root / "events.db")) as connection:
        connection.execute("create table journal(pos integer primary key, ref text, rev int, what text, body text)")
    layout = "[layout]\ntable='journal'\nposition='pos'\nstream_id='ref'\nsequence='rev'\ntype='what'\ndata='body'"
    shop.begin(PAID, config=layout)
    with pytest.raises(WorkbenchError, match="records no version"):
        shop.run("new Paid")
    assert shop.versions("Paid") == ["v1"]
    shop.edit("shop_events.py", "cents", "total")
    passed(shop.run("new Paid"))


@pytest.mark.parametrize("maker", [upcast, split])
def test_several_kinds_after_to_are_shown_as_a_split(maker):
    with pytest.raises(WorkbenchError, match=re.escape('@split("A.v1", into=["B.v1", "C.v1"])')):
        maker("A.v1", to=["B.v1", "C.v1"])


def test_init_names_the_field_that_no_stored_event_fits_but_no_stored_key(shop):
    shop.models("class Paid(BaseModel):\n    shares: dict[str, int]")
    shop.store(("Paid.v1", {"shares": {"zelda": "half"}}))
    write(shop.root, {"workbench.toml": "store = 'events.db'\nmodels = 'shop_events'"})
    note = next(note for note in passed(shop.run("init")).notes if note.startswith("No stored"))
    assert "'shares.*'" in note and "`type`" in note and "zelda" not in note
