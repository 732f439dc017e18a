"""`wb schemas`: write each model's schema file, so that its version outlives the class."""

from workbench.checks.lock.file import read_lock
from workbench.checks.models import MODEL_DIFFERS, advice, differs, may_be_written, write_schema
from workbench.errors import WorkbenchError
from workbench.findings import Findings, Place, counted
from workbench.project import Project
from workbench.report import Report


def schemas(project: Project) -> Report:
    """Write the files that are missing or out of date. What a released one accepts is never changed."""
    if not project.config.models:
        raise WorkbenchError('Name your event classes in workbench.toml, as in `models = "shop.events:EVENTS"`.')
    lock, files, findings = read_lock(project.config.root), [], Findings()
    for kind, model in project.models.items():
        written = project.catalog.get(kind)
        if written and written.place and not differs(model, written):
            continue
        if not (written and written.place) or may_be_written(kind, model, written, lock):
            files.append(Place(str(write_schema(project, kind, model))).shown_file)
        else:
            findings.add(MODEL_DIFFERS, f"{kind} is released. {advice(kind, model, written, lock)}", model.place)
    summary = f"Wrote {counted(len(files), 'schema')} for {counted(len(project.models), 'model')}."
    notes = [*files, "Run `wb lock` when you release, so that no later change of a model can overwrite these."]
    counts = {"schemas_written": len(files)}
    return Report("schemas", summary, counts, findings, notes=notes if files else [], details={"files": files})
