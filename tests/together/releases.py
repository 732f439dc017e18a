"""The files of a team's project, before its change and after it."""

from support import REPO, closed
from together.domain import AMOUNTS, CHANGES, FIRST_RELEASE, PERSONAL_FIELDS

_TYPES = {str: "string", int: "integer"}
_TIMESTAMP = closed(_type_={"const": "datetime_iso"}, _data_={"type": "string", "format": "date-time"})

SQL_TABLES = """
from sqlalchemy import ForeignKey, String
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from workbench import SqlProjection


class Base(DeclarativeBase):
    pass


class Owner(Base):
    __tablename__ = "owners"
    account: Mapped[str] = mapped_column(String(60), primary_key=True)
    currency: Mapped[str] = mapped_column(String(3))


class Total(Base):
    __tablename__ = "totals"
    account: Mapped[str] = mapped_column(String(60), ForeignKey("owners.account"), primary_key=True)
    cents: Mapped[int]


totals = SqlProjection("totals", tables=[Owner, Total])


@totals.on(*AMOUNTS)
def add(session, event):
    if "currency" in event.data and "name" in event.data:
        session.add(Owner(account=event.stream_id, currency=event.data["currency"]))
        session.flush()
        session.add(Total(account=event.stream_id, cents=0))
    else:
        session.get(Total, event.stream_id).cents += AMOUNTS[event.type](event.data)
"""
FOLD = """
from workbench import Projection

totals = Projection("totals", initial=lambda: {"cents": 0}, key=KEY)


@totals.on(*AMOUNTS)
def add(state, event):
    state["cents"] += AMOUNTS[event.type](event.data)
    if "name" in event.data:
        state["name"] = event.data["name"]
"""
REPAIR = """
from workbench import repair


@repair("fines", types=["@Fined"])
def hundredfold(event):
    if event.data["cents"] > 9999:
        event.data["cents"] //= 100
"""


class Release:
    def __init__(self, choices, prefix, is_changed):
        self._choices = choices
        self._prefix = prefix
        self._change = CHANGES[choices.change] if is_changed else None
        self._kinds = FIRST_RELEASE | (self._change.new if is_changed else {})
        gone = self._change.old if is_changed else []
        self._current = {kind: fields for kind, fields in self._kinds.items() if kind not in gone}

    def files(self):
        files = {"repairs/fines.py": REPAIR.replace('"@', f'"{self._prefix}')}
        if self._choices.events == "pydantic":
            files["bank_models.py"] = self._models()
        else:
            files |= dict(map(self._schema_file, self._kinds))
        if self._choices.events == "app":
            files["bank.py"] = self._application()
        if self._choices.events == "program":
            files["wb.mjs"] = next((REPO / "examples/node").rglob("wb.mjs")).read_text()
            files["bank.mjs"] = self._program()
        if self._choices.read_model != "none" and not self._has_configured_projection:
            files["projections/totals.py"] = self._projection()
        if self._change and not self._has_own_upcaster:
            files["upcasters/change.py"] = self._step()
        return files

    @property
    def _has_own_upcaster(self):
        """A program's upcaster sees one event at a time, so the other changes are steps of a Python project."""
        return self._choices.events == "program" and bool(CHANGES[self._choices.change].upcaster)

    @property
    def _has_configured_projection(self):
        return self._has_own_upcaster and self._choices.read_model == "stream"

    def program_settings(self):
        """Return the lines for the top of the configuration."""
        if not self._has_own_upcaster:
            return ""
        projections = {"totals": list(self._amounts())} if self._has_configured_projection else {}
        listed = ", ".join(f"{name} = {types}" for name, types in projections.items())
        line = f"program = {{ command = ['node', 'bank.mjs'], upcasts = true, projections = {{ {listed} }} }}"
        is_dropped = self._change and self._choices.change == "drop"
        return line + ("\nsteps.'Ping.v1'.dropped = 'noise'" if is_dropped else "")

    def _is_marked(self, field):
        return field in PERSONAL_FIELDS and self._choices.personal != "none"

    def _schema_file(self, kind):
        properties = {}
        for name, type in self._kinds[kind].items():
            properties[name] = {"enum": type} if isinstance(type, list) else {"type": _TYPES[type]}
            if self._is_marked(name):
                properties[name]["x-personal"] = True
        if self._choices.events == "app":
            properties["timestamp"] = _TIMESTAMP
            if kind == "Opened.v1":
                properties["originator_topic"] = {"const": "bank:Account"}
        type, _, version = kind.rpartition(".")
        return f"schemas/{self._prefix}{type}/{version}.json", closed(**properties)

    def _models(self):
        lines = ["from typing import Annotated, Literal", "from pydantic import BaseModel, Field"]
        for kind, fields in self._current.items():
            lines += [f"class {kind.rpartition('.')[0]}(BaseModel):", "    pass"]
            for name, type in fields.items():
                annotation = f"Literal{type}" if isinstance(type, list) else type.__name__
                if self._is_marked(name):
                    annotation = f'Annotated[{annotation}, Field(json_schema_extra={{"x-personal": True}})]'
                lines.append(f"    {name}: {annotation}")
        entries = ", ".join(f'"{kind}": {kind.rpartition(".")[0]}' for kind in self._current)
        return "\n".join([*lines, f"EVENTS = {{{entries}}}", ""])

    def _application(self):
        lines = [
            "from eventsourcing.application import Application",
            "from eventsourcing.domain import Aggregate",
            "class Account(Aggregate):",
            "    def __init__(self, name, currency):",
            "        self.name = name",
            "        self.cents = 0",
        ]
        for kind, fields in self._current.items():
            type, _, version = kind.rpartition(".v")
            lines.append(f"    class {type}(Aggregate.{'Created' if type == 'Opened' else 'Event'}):")
            lines += [f"        {name}: object" for name in fields]
            lines.append(f"        class_version = {version}")
            if type != "Opened":
                lines += ["        def apply(self, account):", "            data = vars(self)"]
                lines.append(f"            account.cents += {AMOUNTS.get(kind, 0)}")
        return "\n".join([*lines, "class Bank(Application):", "    pass", ""])

    def _amounts(self):
        """Return what each handled type adds."""
        return {self._prefix + kind.rpartition(".")[0]: AMOUNTS[kind] for kind in self._current if kind in AMOUNTS}

    def _program(self):
        amounts = ", ".join(f"{type}: (data) => {amount}" for type, amount in self._amounts().items())
        step = self._change.javascript if self._change and self._change.javascript else "null"
        upcaster = self._change.upcaster if self._change and self._has_own_upcaster else "null"
        return f"""
            import {{ serve }} from "./wb.mjs";
            const amounts = {{ {amounts} }};
            const evolve = (state, {{ type, data }}) => ({{ cents: state.cents + amounts[type](data) }});
            const totals = {{ initial: () => ({{ cents: 0 }}), evolve }};
            const upcast = ({{ type, data }}) => ({upcaster}) || {{ type, data }};
            await serve({{ upcast, steps: {{ change: {step} }}, projections: {{ totals }} }});
        """

    def _projection(self):
        key = 'lambda event: "all"' if self._choices.read_model == "keyed" else "None"
        if self._choices.events == "program" and self._choices.read_model != "sql":
            projection = f'Program(["node", "../bank.mjs"]).projection("totals", on={list(self._amounts())}, key={key})'
            return f"from workbench import Program\ntotals = {projection}\n"
        amounts = ", ".join(f'"{type}": lambda data: {amount}' for type, amount in self._amounts().items())
        return f"AMOUNTS = {{{amounts}}}\nKEY = {key}\n{SQL_TABLES if self._choices.read_model == 'sql' else FOLD}"

    def _step(self):
        change = self._change
        function = change.python
        if self._choices.events == "program" and change.javascript:
            function = 'Program(["node", "../bank.mjs"]).function("change")'
        source = f"""
            from workbench import Program, drop, merge, rename, split, upcast

            REST = {["timestamp"] if self._choices.events == "app" else []}

            def rest(data):
                return {{key: data[key] for key in REST}}

            step = {change.declaration}{f"({function})" if function else ""}
        """
        return source.replace('"@', f'"{self._prefix}')
