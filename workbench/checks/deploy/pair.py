"""Two releases, each in a worker of its own, since their modules have the same names."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from workbench.checks.deploy.going_down import WayDown, way_down
from workbench.checks.deploy.new_fields import NewField, dependences_on, fields_ignored
from workbench.checks.deploy.problems import Problems, ReadProblem, handlers_missing, problems_with
from workbench.checks.deploy.release import Release, Restraint, release_of, release_with, with_own_readings
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.project import Project
from workbench.replay.checkout import Base, base_of, modules_from_working_tree
from workbench.workers.options import PoolOptions
from workbench.workers.pool import Workers


@contextmanager
def releases(project: Project, base: str) -> Iterator["Releases"]:
    """Start the working tree and the base."""
    pool = PoolOptions(1)
    with ExitStack() as stack:
        checkout = stack.enter_context(base_of(project.config, base))
        root = checkout.project.config.root
        new_worker = stack.enter_context(pool.start(project, seed=1))
        old_worker = stack.enter_context(pool.start(checkout.project, seed=1, path=checkout.path, cwd=root))
        yield Releases(base, checkout, old_worker, new_worker)


class Releases:
    """The old release and the new one, and the questions that take both."""

    def __init__(self, base: str, checkout: Base, old_worker: Workers, new_worker: Workers) -> None:
        self.checkout = checkout
        self._old_worker = old_worker
        self._new_worker = new_worker
        asked = new_worker.submit(_new_release, None)
        try:
            self.old: Release = old_worker.submit(_old_release, (checkout.top, checkout.instead_of)).result()
        except WorkbenchError as error:
            raise WorkbenchError(f"The base, {base}, cannot be loaded. {error}") from None
        self.new: Release = asked.result()

    def problems_in_new(self) -> Problems:
        """Give the new release what the old one writes."""
        return self._new_worker.submit(problems_with, self.old).result()

    def problems_in_old(self, new: Release) -> Problems:
        """Give the old release what the new one writes, or would write."""
        problems = self._old_worker.submit(problems_with, new).result()
        read = [name for name in new.writes if name not in problems.unread and name not in problems.passed_over]
        problems.unread.update(self._new_types_unhandled(new, read))
        problems.unread.update(self._new_fields_ignored(new, read))
        return problems

    def _new_types_unhandled(self, new: Release, names: list[str]) -> dict[str, ReadProblem]:
        """Find the new types that the old release reads, but does not handle where the new release does."""
        new_types = [name for name in names if not self.old.writes_type(Kind.parse(name).type)]
        if not new_types:
            return {}
        wanted = {name: new.writes[name].used_by for name in new_types}
        return self._old_worker.submit(handlers_missing, wanted).result()

    def _new_fields_ignored(self, new: Release, names: list[str]) -> dict[str, ReadProblem]:
        """Find the kinds with a new field that the old release ignores, and the new release depends on."""
        fields = [NewField(name, field, new.writes[name].payloads) for name in names for field in self.added(new, name)]
        if not fields:
            return {}
        dependences = self._new_worker.submit(dependences_on, fields).result()
        if not dependences:
            return {}
        return self._old_worker.submit(fields_ignored, dependences).result()

    def added(self, new: Release, name: str) -> list[str]:
        """List the outermost fields that the new release has added to a kind which both know."""
        kind = Kind.parse(name)
        if kind not in self.old.fields:
            return []
        added = [field for field in new.fields[kind] if field not in self.old.fields[kind]]
        inside = tuple(field + sign for field in added for sign in (".", "["))
        return [field for field in added if not field.startswith(inside) and not field.endswith(("[]", "*"))]

    def new_with(self, restraint: Restraint, only: set[Kind] | None = None) -> Release | None:
        """Return what the new release would write with other settings, or None if it could not keep them."""
        return self._new_worker.submit(_tried_release, (restraint, only)).result()

    def way_down(self, name: str) -> WayDown | None:
        """Try the way from a kind to an older one that the old release writes, if there is any."""
        older = [kind for kind in self.new.writes[name].came_from if kind in self.old.writes]
        return self._new_worker.submit(way_down, (name, older[-1])).result() if older else None


def _new_release(project: Project, _: None) -> Release:
    return release_of(project)


def _old_release(project: Project, trees: tuple[Path, Path]) -> Release:
    if found := modules_from_working_tree(*trees):
        raise WorkbenchError(f"It imports {found[0]} from the working tree. Commit that file, or use a whole folder.")
    return with_own_readings(project, release_of(project))


def _tried_release(project: Project, task: tuple[Restraint, set[Kind] | None]) -> Release | None:
    try:
        return release_with(project, *task)
    except WorkbenchError:
        return None
