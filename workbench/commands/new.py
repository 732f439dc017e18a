"""`wb new TYPE`: the next version's schema and its step. Only ever creates files."""

import importlib.util
import json
import re
from difflib import get_close_matches
from itertools import count, pairwise
from pathlib import Path

from msgspec.structs import replace

from workbench.checks.compatibility import compatibility
from workbench.checks.draft import Draft, literal, not_implemented
from workbench.checks.models import differs, write_schema
from workbench.checks.shapes import shape_of
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.findings import Place, refuse
from workbench.models.model import Model
from workbench.modules import importing
from workbench.project import Project
from workbench.report import Report
from workbench.schemas.catalog import Catalog
from workbench.schemas.documents import read_text
from workbench.upcasting.chain import MISSING_STEP

_FIRST_SCHEMA = """\
{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "type": "object",
  "properties": {},
  "required": [],
  "additionalProperties": false
}
"""


def new(project: Project, type: str) -> Report:
    """Write a type's first schema, its missing steps, or else its next version."""
    catalog, chain = project.catalog, project.chain
    refuse(fault for fault in chain.faults() if fault.code is not MISSING_STEP)
    versions = catalog.versions(type)
    if not versions:
        return _first_version(project, type)
    if gaps := [(old, new) for old, new in pairwise(versions) if old not in chain.leaving]:
        return _steps_for(project, gaps, catalog)
    if step := chain.leaving.get(versions[-1]):
        raise WorkbenchError(f"{type} is no longer current ({step.name}), so it takes no new version.")
    if model := project.models.get(versions[-1]):
        return _from_model(project, versions[-1], model)
    return _next_version(project, versions[-1])


def _from_model(project: Project, old: Kind, model: Model) -> Report:
    if model.versioned or not differs(model, project.catalog[old]):
        change = "Give the changed class the next version, run `wb schemas`," if model.versioned else "Change it,"
        raise WorkbenchError(f"{model.place}: {model.cls.__name__} is {old}. {change} and run this again.")
    file = write_schema(project, kind := _after(old), model)
    report = _steps_for(project, [(old, kind)], project.schema_files().catalog)
    return replace(report, summary=f"Wrote {Place(str(file)).shown_file}. {report.summary}")


def _after(old: Kind) -> Kind:
    major, *rest = re.split(r"([.-])", str(old.version))
    return Kind(old.type, str(int(major) + 1) + "".join(part if part in ".-" else "0" for part in rest))


def _first_version(project: Project, type: str) -> Report:
    if re.fullmatch(r".+\.v\d[\d.-]*", type):
        raise WorkbenchError(f"Name the type without a version: `wb new {type.rpartition('.v')[0]}`.")
    if not type.strip() or type != type.strip() or not type.isprintable() or type.startswith((".", "/")):
        raise WorkbenchError(f"{type!r} cannot be the name of a type.")
    # A typing error must not start a new type. `Paid` beside `Unpaid` is far enough.
    known = [kind.type for kind in project.catalog]
    if nearest := [it for it in known if re.split("[.:/]", it)[-1] == type] or get_close_matches(type, known, 1, 0.9):
        raise WorkbenchError(f"{type} has no schema. Did you mean '{nearest[0]}'? If not, create its v1.json by hand.")
    files, kind = project.schema_files(), Kind(type, 1)
    path = files.path_for(kind)
    named = "".join(f"\n  {json.dumps(key)}: {json.dumps(it)}," for key, it in files.naming(kind, path).items())
    file = _create(path, _FIRST_SCHEMA.replace("{", "{" + named, 1))
    notes = ["Declare its fields. A first version needs no step."]
    return Report("new", f"Wrote {file}.", notes=notes, details={"files": [file]})


def _next_version(project: Project, old: Kind) -> Report:
    place = project.catalog[old].place
    if place is None:
        raise WorkbenchError(f"{old} has no schema file to start from. `wb init` writes one.")
    kind, source = _after(old), Path(place.file)
    version = str(kind.version)
    target = project.schema_files().path_for(kind, suffix=None)
    text = _with_own_version(read_text(source), project.catalog[old].document, str(old.version), version)
    todo = not_implemented(f"edit {target.name}, then convert the payload here")
    step_file = _step_file(project, kind)
    files = [_create(target, text), _create(step_file, _upcast(old, kind, [todo], [], []))]
    notes = [
        f"Edit {files[0]}, then write the step. `wb check-upcasters` fails until its TODO is gone.",
        f"To have the step drafted from your edit, delete {files[1]} and run this command again.",
    ]
    return Report("new", f"Wrote {files[0]} and {files[1]}.", notes=notes, details={"files": files})


def _with_own_version(text: str, document: object, old: str, new: str) -> str:
    """Two files with one `$id` would be one schema to a `$ref`. Iglu's files name their version in `self`."""
    own = document if isinstance(document, dict) else {}
    for name in (own.get("$id"), own.get("id")):
        if isinstance(name, str):
            text = text.replace(name, re.sub(rf"^(.*(?<![\d.])){re.escape(old)}(?!\d)", rf"\g<1>{new}", name), 1)
    return re.sub(rf'("version"\s*:\s*"){re.escape(old)}"', rf'\g<1>{new}"', text, count=1) if "self" in own else text


def _steps_for(project: Project, gaps: list[tuple[Kind, Kind]], catalog: Catalog) -> Report:
    files, notes, questions = [], [], 0
    for old, kind in gaps:
        draft = Draft(shape_of(catalog[old]), shape_of(catalog[kind]))
        verdict = compatibility(catalog[old], catalog[kind])
        if not draft.lines and verdict.answer == "not compatible" and not verdict.needs_undeclared_field:
            draft.lines.append(draft.ask(f"convert the payload: {verdict.reason}"))
        code = (
            _upcast(old, kind, draft.lines, draft.discards, draft.down * draft.reversible)
            if draft.lines
            else _rename(old, kind)
        )
        files.append(_create(_step_file(project, kind), code))
        said = [*draft.decided, *(f"TODO: {each}." for each in draft.open)] or [f"Every {old} is valid as it is."]
        notes += [f"{kind}: {each}" for each in said]
        questions += len(draft.open)
    notes.append("`wb check-upcasters` fails until each TODO is gone." if questions else "Next: `wb check-upcasters`.")
    return Report("new", f"Drafted {', '.join(files)}.", {"todo": questions}, notes=notes, details={"files": files})


def _upcast(old: Kind, kind: Kind, lines: list[str], discards: list[str], down: list[str]) -> str:
    def function(name: str, statements: list[str]) -> str:
        return f"def {name}(data):\n" + "".join(f"    {line}\n" for line in [*statements, "return data"])

    inverse = f"back_to_{_identifier(old)}"
    declared = f", discards=[{', '.join(map(literal, discards))}]" if discards else f", down={inverse}" if down else ""
    step = f"@upcast({literal(str(old))}, to={literal(str(kind))}{declared})\n{function(_identifier(kind), lines)}"
    return "\n\n".join(["from workbench import upcast\n", *([function(inverse, down)] if down else []), step])


def _rename(old: Kind, kind: Kind) -> str:
    call = f"rename({literal(str(old))}, to={literal(str(kind))})"
    return f"from workbench import rename\n\n{_identifier(kind)} = {call}\n"


def _identifier(kind: Kind) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", str(kind)).lower())
    name = "_".join(words)[-100:]
    return name if name[0].isalpha() else f"event_{name}"


def _step_file(project: Project, kind: Kind) -> Path:
    """A name that is free, in the folder that steps are loaded from."""
    root, setting = project.config.root, project.config.upcasters
    folder = root / (setting or "upcasters")
    if setting and not folder.exists():
        with importing(root):
            spec = importlib.util.find_spec(setting)
        folder = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))) if spec else folder
    if not folder.is_dir() and (folder.exists() or folder.with_suffix(".py").exists()):
        raise WorkbenchError(
            f"The steps are in one file, {folder.with_suffix('.py')}, and `wb new` changes no file. "
            "Move it into a folder, and set `upcasters` to that folder."
        )
    names = (f"{_identifier(kind)}{f'_{number}' if number > 1 else ''}.py" for number in count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def _create(file: Path, text: str) -> str:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8", newline="\n") as opened:
        opened.write(text)
    return Place(str(file)).shown_file
