"""`[program]`: the application's own upcaster as the chain, through the bridge that ships."""

import json
import re
import shutil
import subprocess
import textwrap

import builder
import pytest
from support import REPO, closed, codes, dump, event, make_store, only_finding, passed, sql, unavailable, write

import workbench
from workbench.checks.drafting.javascript import as_javascript
from workbench.checks.drafting.upcasts import draft_upcast
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.projections.program_sources import BRIDGE
from workbench.schemas.catalog import Catalog
from workbench.schemas.sampling.payloads import chosen_payloads
from workbench.schemas.schema import Schema

pytestmark = pytest.mark.slow
CONFIG = """
store = "events.db"
[program]
command = ["node", "app.mjs"]
upcasts = true
"""
SCHEMAS = {"schemas/Paid/v1.json": closed(euros="integer"), "schemas/Paid/v2.json": closed(cents="integer")}
IN_CENTS = 'if ("euros" in data) data = { cents: data.euros * 100 };'
LOG = [event("a", "Paid.v1", {"euros": 2}), event("a", "Paid.v2", {"cents": 50}), event("b", "Paid.v1", {"euros": 77})]


@pytest.fixture(autouse=True)
def node():
    if not shutil.which("node"):
        unavailable("needs Node.js")


def program(root, upcast=IN_CENTS, fold="state", initial="0", head=""):
    script = f"""
        import {{ serve }} from "./wb.mjs";
        {head}
        function upcast(event) {{
          let {{ type, data }} = event;
          {upcast}
          return {{ ...event, type, data }};
        }}
        const totals = {{ initial: () => {initial}, evolve: (state, {{ data }}) => {fold} }};
        await serve({{ upcast, projections: {{ totals }} }});
    """
    write(root, {"app.mjs": script})


def app(root, log=LOG, files=SCHEMAS, config="", **code):
    shutil.copy(BRIDGE / "wb.mjs", root)
    write(root, {**files, "workbench.toml": CONFIG + config})
    program(root, **code)
    return builder.ProjectFolder(root, make_store(root / "events.db", log))


def paste(root, finding):
    line, table = re.search(r"put `(.+?)` under `(.+?)`", finding.fix).groups()
    config = (root / "workbench.toml").read_text()
    write(root, {"workbench.toml": f"{config}\n{table}\n{line}\n"})


@pytest.mark.parametrize("hour", [2, 23])
def test_one_event_that_a_program_reads_in_local_time_stops_the_migration(tmp_path, hour):
    day = f"new Date({hour * 3_600_000}).getDate()"
    local = f'if ("euros" in data) data = {{ cents: data.euros * 100 + (data.euros == 17 ? {day} : 0) }};'
    app(tmp_path, [event(f"s{n // 10}", "Paid.v1", {"euros": n}) for n in range(3000)], upcast=local)
    assert codes(builder.migrate(tmp_path, workers=1)) == ["not-repeatable"]


def test_an_upcaster_is_locked_over_two_releases_and_then_migrated(tmp_path):
    folder = app(tmp_path)
    before = dump(folder.store)
    passed(builder.typed(tmp_path, "lock"))
    passed(builder.typed(tmp_path, "review --approve"))

    passed(builder.typed(tmp_path, "new Paid"))
    write(tmp_path, {"schemas/Paid/v3.json": closed(amount=closed(cents="integer"))})
    assert passed(builder.typed(tmp_path, "new")).details["files"] == ["paidV3.mjs"]
    head = 'import { paidV3 } from "./paidV3.mjs";'
    nested = 'if ("cents" in data) data = paidV3(data);'
    program(tmp_path, IN_CENTS.replace("100", "10") + nested, head=head)
    assert {"changed-step", "not-as-approved"} <= set(codes(builder.typed(tmp_path, "migrate --yes")))
    program(tmp_path, IN_CENTS + nested, head=head)
    passed(builder.typed(tmp_path, "migrate --yes"))
    assert folder.payloads() == [{"amount": {"cents": cents}} for cents in (200, 50, 7700)]
    passed(builder.typed(tmp_path, "rollback --yes"))
    assert dump(folder.store) == before


@pytest.mark.parametrize(
    ("upcast", "command"),
    [
        ("if (data.cents === 50) data = { cents: 5 };", "replay"),
        ("if (data.cents === 50) event.metadata = { seen: true };", "replay"),
        ("if (data.cents === 7700) data = { cents: 77 };", "migrate --yes"),  # only the migrated event meets this
    ],
)
def test_an_upcaster_that_changes_a_current_event_is_a_finding(tmp_path, upcast, command):
    folder = app(tmp_path, upcast=upcast + IN_CENTS)
    before = dump(folder.store)
    assert "changes-current-event" in codes(builder.typed(tmp_path, command))
    assert dump(folder.store) == before


@pytest.mark.parametrize(
    ("result", "events"), [("[]", 2), ("[{ type, data: { cents: 7000 } }, { type, data: { cents: 700 } }]", 4)]
)
def test_a_route_that_only_a_stored_event_takes_must_be_declared(tmp_path, result, events):
    folder = app(tmp_path, upcast=f"if (data.euros === 77) return {result};{IN_CENTS}")
    finding = only_finding(builder.typed(tmp_path, "migrate --offline --yes"))
    assert finding.code == "undeclared-route"
    paste(tmp_path, finding)
    assert passed(builder.replay(tmp_path)).counts["events_delivered"] == events
    assert len(folder.payloads()) == 3


@pytest.mark.parametrize("condition", ['event.recorded_at >= "2031-01-03"', 'event.metadata?.till === "c2"'])
def test_the_lock_holds_a_branch_on_the_time_or_the_metadata(tmp_path, condition):
    branch = f'if ("euros" in data && {condition}) data = {{ cents: data.euros * 100 + 1 }};'
    app(tmp_path, upcast=branch + IN_CENTS)
    passed(builder.typed(tmp_path, "lock"))
    program(tmp_path, branch.replace("+ 1", "+ 2") + IN_CENTS)
    assert "changed-step" in codes(builder.typed(tmp_path, "check --no-store"))


def test_metadata_that_is_overwritten_is_lost_unless_it_is_a_stamp(tmp_path):
    folder = app(tmp_path, upcast=f'if ("euros" in data) event.metadata = {{ user: "system", v: 2 }};{IN_CENTS}')
    sql(folder.store, """UPDATE events SET metadata = '{"user": "clerk", "v": 1}'""")
    finding = only_finding(builder.typed(tmp_path, "migrate --yes"))
    assert finding.code == "lost-field" and "metadata.user" in finding.message
    paste(tmp_path, finding)
    passed(builder.typed(tmp_path, "migrate --yes"))


@pytest.mark.parametrize(
    ("upcast", "name", "code"),
    [
        ("data = { nick: data.name.toUpperCase() };", "$wb:forgotten", "program-error"),
        ("type = data.name;", "Wilhelmina", "undeclared-route"),
    ],
)
def test_a_personal_value_is_neither_revived_nor_shown_as_a_type(tmp_path, upcast, name, code):
    marked = {"type": "string", "x-personal": True}
    files = {"schemas/Named/v1.json": closed(name=marked), "schemas/Named/v2.json": closed(nick=marked)}
    app(tmp_path, [event("a", "Named.v1", {"name": name})], files, upcast=f'if ("name" in data) {upcast}')
    finding = only_finding(builder.replay(tmp_path))
    assert finding.code == code and "Wilhelmina" not in repr(finding)


def test_a_drop_is_declared_and_holds_for_every_stored_event(tmp_path):
    log = [*LOG, event("b", "Ping.v1", {"n": 1}), event("b", "Ping.v1", {"n": 4711})]
    files = SCHEMAS | {"schemas/Ping/v1.json": closed(n="integer")}
    folder = app(tmp_path, log, files, upcast=f'if (type === "Ping" && data.n !== 4711) return [];{IN_CENTS}')
    paste(tmp_path, only_finding(builder.replay(tmp_path)))
    assert codes(builder.typed(tmp_path, "migrate --offline --yes")) == ["undeclared-route"]
    program(tmp_path, f'if (type === "Ping") return [];{IN_CENTS}')
    passed(builder.typed(tmp_path, "migrate --offline --yes"))
    assert len(folder.payloads()) == 3


@pytest.mark.parametrize(
    ("upcast", "code"),
    [
        ('if (data.euros === 77) throw new Error("no");', "program-error"),
        ("if (data.euros === 77) return { type, data: { cents: NaN } };", "program-error"),
        ("if (data.euros === 77) return { type };", "program-error"),
        ("if (data.euros === 77) data = { cents: new Date().getFullYear() };", "program-error"),
        ("if (data.euros === 77) event.version = 7;", "changes-current-event"),
        ('if (data.euros === 77) event.stream_id = "c";', "wrote-to-event"),
    ],
)
def test_one_bad_event_of_a_batch_is_named_and_the_others_are_replayed(tmp_path, upcast, code):
    app(tmp_path, upcast=upcast + IN_CENTS)
    report = builder.replay(tmp_path)
    finding = only_finding(report)
    assert (finding.code, finding.examples[0]["stream_id"]) == (code, "b")
    assert report.counts["events_delivered"] == 2


def test_a_current_event_may_be_spelt_in_ways_that_javascript_cannot_keep(tmp_path):
    files = SCHEMAS | {"schemas/Noted/v1.json": closed(code={"type": "string", "pattern": r"^[A-Z]{3}\d?$"}, more={})}
    folder = app(tmp_path, [*LOG, event("b", "Noted.v1", {})], files)
    text = '{"code": "ABC",\n "more": {"b": 1.0, "2": 9007199254740993, "1": -0.0, "t": "\\u00fc"}}'
    sql(folder.store, f"UPDATE events SET data = '{text}' WHERE type = 'Noted'")
    passed(builder.typed(tmp_path, "migrate --yes"))
    assert sql(folder.store, "SELECT data FROM events WHERE type = 'Noted'") == [(text,)]


def test_a_state_keeps_what_json_lacks_between_batches(tmp_path):
    initial = "({ by: new Map(), seen: new Set(), sum: 0n, mean: NaN, at: new Date(0), odd: { $Set: 1 } })"
    fold = """({
        ...state,
        by: state.by.set(data.cents, (state.by.get(data.cents) ?? 0) + 1),
        seen: state.seen.add(state.at.getTime() + state.odd.$Set),
        sum: state.sum + BigInt(data.cents),
    })"""
    app(tmp_path, [LOG[0]] * 501, config='projections = { totals = ["Paid"] }', initial=initial, fold=fold)
    assert builder.states_by_key(tmp_path)["a"] == {
        "by": {"$Map": [[200, 501]]},
        "seen": {"$Set": [1]},
        "sum": {"$bigint": "100200"},
        "mean": {"$number": "NaN"},
        "at": {"$Date": "1970-01-01T00:00:00.000Z"},
        "odd": {"$object": [["$Set", 1]]},
    }
    program(tmp_path, initial="new (class Total {})()")
    assert "cannot be compared" in only_finding(builder.replay(tmp_path)).examples[0]["error"]


OWN_BRIDGE = """
    import { createInterface } from "node:readline";

    for await (const line of createInterface({ input: process.stdin.setEncoding("%s") })) {
      const { id, upcast = [], state, events = [] } = JSON.parse(line);
      const seen = new Set([...%s, ...events.map((event) => event.data.cents)]);
      console.log(JSON.stringify({ id, results: upcast.map((event) => [event]), state: [...seen] }));
    }
"""


@pytest.mark.parametrize(
    ("encoding", "before", "found"),
    [("utf8", "(state ?? [])", []), ("latin1", "(state ?? [])", ["broken-bridge"]), ("utf8", "[]", ["broken-bridge"])],
)
def test_one_command_tests_a_bridge(tmp_path, encoding, before, found):
    files = {"schemas/Paid/v1.json": closed(cents="integer")}
    app(tmp_path, [], files, config='projections = { totals = ["Paid"] }')
    write(tmp_path, {"app.mjs": OWN_BRIDGE % (encoding, before)})
    assert codes(builder.typed(tmp_path, "check --no-store")) == found


def test_a_flag_that_a_program_makes_of_a_personal_value_is_hidden(tmp_path):
    files = {"schemas/Paid/v1.json": closed(age={"type": "integer", "x-personal": True}), "production.jsonl": ""}
    config = 'projections = { totals = ["Paid"] }\n[oracles.totals]\nfile = "production.jsonl"'
    app(tmp_path, [event("a", "Paid.v1", {"age": 12})], files, config, fold="({ isAdult: data.age >= 18 })")
    write(tmp_path, {"production.jsonl": '{"key": "a", "state": {"isAdult": true}}'})
    (difference,) = only_finding(builder.replay(tmp_path)).examples[0]["differences"]
    assert difference["left"] == "(personal)"


def test_the_program_is_the_whole_chain_and_only_for_the_command(tmp_path):
    app(tmp_path)
    with pytest.raises(WorkbenchError, match="only the `wb` command"):
        workbench.load(tmp_path)
    write(tmp_path, {"upcasters/more.py": "from workbench import drop\ngone = drop('Paid.v2', reason='')"})
    with pytest.raises(WorkbenchError, match="the program is the whole chain"):
        builder.replay(tmp_path)


def test_init_writes_the_bridge_and_the_lines_that_use_it(tmp_path):
    make_store(tmp_path / "events.db", LOG)
    write(tmp_path, {"package.json": "{}"})
    notes = passed(builder.typed(tmp_path, "init --store events.db")).notes
    script, config = (note.partition(":\n")[2] for note in notes if "workbench.mjs" in note)
    upcast = "const upcast = (event) => ({ ...event, data: { cents: event.data.cents ?? event.data.euros * 100 } });"
    write(tmp_path, {"workbench.mjs": f"{upcast}\n{script}", "workbench.toml": f'store = "events.db"\n{config}'})
    assert passed(builder.replay(tmp_path)).counts["events_delivered"] == 3


def test_the_base_gets_the_installed_packages_and_its_own_workspaces(tmp_path):
    head = 'import { factor } from "@shop/units"; import { zero } from "nothing";'
    files = {
        ".gitignore": "node_modules\n*.db",
        "packages/units/index.js": "exports.factor = 1;",
        "node_modules/nothing/index.js": "exports.zero = 0;",
    }
    config = 'projections = { totals = ["Paid"] }'
    app(tmp_path, files=SCHEMAS | files, config=config, head=head, initial="zero", fold="state + data.cents * factor")
    (tmp_path / "node_modules/@shop").mkdir()
    (tmp_path / "node_modules/@shop/units").symlink_to(tmp_path / "packages/units")
    author = "-c", "user.name=a", "-c", "user.email=a@example.com"
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Release"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    write(tmp_path, {"packages/units/index.js": "exports.factor = 2;"})
    assert builder.typed(tmp_path, "compare --base HEAD").counts["states_different"] == 2


def test_the_example_has_the_bridge_that_ships():
    for file in BRIDGE.iterdir():
        assert (REPO / "examples/node" / file.name).read_bytes() == file.read_bytes()


def optional(**fields):
    return closed(**fields) | {"required": []}


DRAFTS = {
    "into an object": (closed(city="string", n="integer"), closed(address=closed(city="string"), n="integer")),
    "out of an optional object": (optional(address=optional(city="string")), optional(city="string")),
    "in items": tuple(closed(lines={"type": "array", "items": closed(**{name: "integer"})}) for name in ("a b", "aB")),
    "a default": (optional(n={"type": "integer", "default": 3}), closed(n="integer", on={"const": True})),
    "a question": (closed(n="integer") | {"additionalProperties": True}, closed(n="integer")),
}


@pytest.mark.parametrize("change", DRAFTS)
def test_a_draft_does_in_javascript_what_it_does_in_python(change):
    old, new = Kind("Moved", 1), Kind("Moved", 2)
    catalog = Catalog(dict(zip((old, new), map(Schema, DRAFTS[change]), strict=True)))
    code = draft_upcast(catalog, old, new).code
    payloads = json.dumps(chosen_payloads(catalog[old]))
    python = {}
    exec("def step(data):\n" + textwrap.indent("\n".join(code.body), "    "), python)

    def in_python(payload):
        try:
            return python["step"](payload)
        except NotImplementedError as error:
            return str(error)

    tried = "(payload) => { try { return movedV2(payload); } catch (error) { return error.message; } }"
    script = f"{as_javascript(code, False)}console.log(JSON.stringify({payloads}.map({tried})));"
    done = subprocess.run(["node", "--input-type=module"], input=script.encode(), capture_output=True, check=True)
    assert json.loads(done.stdout) == list(map(in_python, json.loads(payloads))) != json.loads(payloads)
