"""One event among many shows a step's bug: on each store, with encryption and a read model, and in a program."""

import shutil

import builder
import pytest
from frameworks.helpers import need_node
from support import closed, dump, event, only_finding, passed

from workbench.projections.program_sources import BRIDGE

pytestmark = pytest.mark.slow

BUYER = closed(name="string", age="integer") | {"x-personal": True}
LINES = {"type": "array", "items": closed(sku="string", count="integer")}
FILES = {
    "schemas/Placed/v1.json": closed(number="integer", buyer=BUYER, lines=LINES),
    "schemas/Placed/v2.json": closed(number="integer", buyer=BUYER, lines=LINES, tier="integer"),
    "projections/tiers.py": """
        from workbench import Projection
        tiers = Projection("tiers", lambda: 0)
        tiers.on("Placed")(lambda total, event: total + event.data["tier"])
        """,
}
STEP = """
    import datetime
    from workbench import upcast

    @upcast("Placed.v1", to="Placed.v2")
    def with_tier(data):
        data["tier"] = data["number"] % 2
        if data["number"] * 3 == 2133:
            {}
        return data
    """
# What the step does to the rare event, and the finding for that.
BUGS = {
    "a leak": ('data["tier"] = int(data["buyer"]["age"] > 65)', "personal-data-unmarked"),
    "local time": ('data["tier"] = datetime.datetime.fromtimestamp(0).minute', "not-repeatable"),
    "mixed-up items": (
        'one, other = data["lines"]; one["count"], other["count"] = other["count"], one["count"]',
        "lost-items",
    ),
}
SCRIPT = """
    import { serve } from "./wb.mjs";

    function upcast(event) {
      if ("tier" in event.data) return event;
      const { number, buyer } = event.data;
      const tier = number * 3 === 2133 ? Number(buyer.age > 65) : Math.abs(number % 2);
      return { ...event, data: { ...event.data, tier } };
    }

    await serve({ upcast });
    """


def order(number):
    lines = [{"sku": f"tea-{number}", "count": 2}, {"sku": f"cup-{number}", "count": 5}]
    return {"number": number, "buyer": {"name": f"Buyer Quist{number}", "age": 20 + number % 40}, "lines": lines}


LOG = [event(f"order-{number // 10}", "Placed.v1", order(number)) for number in range(900)]


@pytest.mark.parametrize("name", BUGS)
def test_an_encrypting_migration_waits_until_the_step_is_mended(tmp_path, database, name):
    statement, code = BUGS[name]
    builder.make(tmp_path, FILES | {"upcasters/steps.py": STEP.format(statement)}, LOG, database, "keys = 'keys.db'")
    project = builder.ProjectFolder(tmp_path, database)

    before = dump(database)
    findings = builder.migrate(project, encrypt=True).findings
    assert {(each.code, each.count, each.examples[0]["position"]) for each in findings} == {(code, 1, 712)}
    assert dump(database) == before

    project.edit("upcasters/steps.py", statement, "pass")
    passed(builder.migrate(project, encrypt=True))
    assert "Quist" not in str(dump(database))


def test_a_program_leaks_no_more_than_a_step_in_python(tmp_path):
    need_node()
    program = "[program]\ncommand = ['node', 'steps.mjs']\nupcasts = true"
    builder.make(tmp_path, FILES | {"steps.mjs": SCRIPT}, LOG, config=program)
    shutil.copy(BRIDGE / "wb.mjs", tmp_path)

    finding = only_finding(builder.migrate(tmp_path))
    assert (finding.code, finding.count, finding.examples[0]["position"]) == ("personal-data-unmarked", 1, 712)

    builder.ProjectFolder(tmp_path).edit("steps.mjs", "Number(buyer.age > 65)", "1")
    passed(builder.migrate(tmp_path))
