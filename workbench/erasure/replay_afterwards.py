"""Replaying a subject's streams as they will be once their keys are gone."""

from msgspec.structs import replace

from workbench.erasure.subject_values import SubjectValues
from workbench.migration.whole_log import has_keyed_projections
from workbench.privacy.keys import NewKeys
from workbench.replay.route import Route
from workbench.replay.tasks import Replay
from workbench.results.findings import Code, Findings
from workbench.stores.source import Selection
from workbench.workers.options import PoolOptions

FORGETTING_BREAKS_REPLAY = Code(
    "forgetting-breaks-replay",
    "A step or a handler would fail on a subject's events once their values are forgotten, which cannot be undone.",
    "Have the code only move the value, or test for it first with `is FORGOTTEN`. Deploy that, and forget again.",
)


def breaks_afterwards(subject: SubjectValues, afterwards: NewKeys, pool: PoolOptions) -> Findings:
    """Find what goes wrong in the subject's streams without their keys, and not with them."""
    project = subject.project
    before = Findings()
    after = Findings()
    keyed = has_keyed_projections(project)
    with pool.start(project, seed=1, count=1) as workers:
        for selection in Selection.batches(subject.streams):
            for findings, keys in ((before, None), (after, afterwards)):
                route = Route(workers, subject.store, selection, Replay(new_keys=keys, every_crash=True), keyed=keyed)
                for _ in route.results("Replaying their streams"):
                    pass
                findings.extend(route.stats.findings)
    return caused_by_forgetting(before, after)


def caused_by_forgetting(before: Findings, after: Findings) -> Findings:
    """Return the findings that only the replay afterwards has."""
    code = FORGETTING_BREAKS_REPLAY
    return Findings.join(
        replace(finding, code=code.name, message=f"Afterwards: {finding.message}", fix=code.fix)
        for finding in after.without(before)
    )
