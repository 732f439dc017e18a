"""`wb schemas`: write each model's schema file, so that its version outlives the class."""

from workbench.checks.lock.file import read_lock
from workbench.checks.models import differs, lacks_records, may_be_written, model_fault, schema_file, write_schema
from workbench.errors import WorkbenchError
from workbench.project import Project
from workbench.results.findings import Findings, Place, counted
from workbench.results.report import Report


def schemas(project: Project) -> Report:
    """Write the files that are missing or out of date. What a released one accepts is never changed."""
    if not project.config.models:
        raise WorkbenchError('Name your event classes in workbench.toml, as in `models = "shop.events:EVENTS"`.')
    lock = read_lock(project.config.root)
    files = []
    faults = []
    for kind, model in project.models.items():
        written = schema_file(project, kind)
        if written and not lacks_records(model, written) and not differs(model, written):
            continue
        if written is None or may_be_written(kind, model, written, lock):
            files.append(Place(str(write_schema(project, kind, model))).shown_file)
        elif fault := model_fault(project, kind, model, lock):
            faults.append(fault)
    summary = f"Wrote {counted(len(files), 'schema')} for {counted(len(project.models), 'model')}."
    notes = list(files)
    if files:
        notes.append("Run `wb lock` when you release, so that no later change of a model can overwrite these.")
    counts = {"schemas_written": len(files)}
    return Report("schemas", summary, counts, Findings(faults), notes=notes, details={"files": files})
