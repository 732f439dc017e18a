"""The section of `wb verify` that says what each route would cost an application, and whether migrating pays."""

import math
from statistics import median
from typing import Any, NamedTuple

from workbench.migration.rewrite import Outcome
from workbench.migration.upcasting import SIDES
from workbench.replay.timing import RouteTime, Timing
from workbench.results.findings import counted
from workbench.results.report import Section, Table

NOISE = 0.005  # of a replay's time. The sample leaves at least this much open, however quiet the machine is
NOISE_OF_ONE_RUN = 0.25  # which has no spread of its own


class Payback(NamedTuple):
    """What migrating costs and saves, in seconds."""

    migration: float
    saved: float  # of each full replay
    noise: float  # a saving up to this is not borne out

    @classmethod
    def of(cls, timing: Timing, outcome: Outcome) -> "Payback":
        """A migration costs a rehearsal, and writing once more."""
        on_the_fly, migrated = (route.replays for route in timing.routes)
        spread = max(max(on_the_fly) - min(on_the_fly), max(migrated) - min(migrated))
        least = (NOISE if len(on_the_fly) > 1 else NOISE_OF_ONE_RUN) * median(on_the_fly)
        saved = median(on_the_fly) - median(migrated)
        return cls(outcome.seconds + outcome.writing_seconds, saved, max(spread, least))

    @property
    def replays(self) -> int | None:
        """After how many replays it pays, if these runs show that it does."""
        return math.ceil(self.migration / self.saved) if self.saved > self.noise else None

    def __str__(self) -> str:
        if self.replays:
            about = round(self.replays, 2 - len(str(self.replays)))
            return f"Migrating pays for itself after about {counted(about, 'full replay')}."
        if self.saved < -self.noise:
            return "Migrating makes replays slower."
        return f"That shows no saving, since the runs vary by up to {_figure(self.noise, 2)} s."


def speed(timing: Timing, outcome: Outcome) -> Section:
    """Compare the routes, and work out the payback."""
    payback = Payback.of(timing, outcome)
    has_work = bool(outcome.counts["rows_planned"])
    events = outcome.stats.counts["events_read"]
    routes = dict(zip(SIDES, timing.routes, strict=True))
    details = {
        "engine": timing.engine,
        "routes": [_details_of(name, route, events) for name, route in routes.items()],
        "saved_seconds": round(payback.saved, 6),
        "noise_seconds": round(payback.noise, 6),
        "migration_seconds": round(payback.migration, 4),
        "pays_off_after": payback.replays if has_work else None,
        "within_noise": abs(payback.saved) <= payback.noise,
        "steps": [{"step": name, "seconds": round(seconds, 6)} for name, seconds in timing.steps.items()],
    }
    on_the_fly, migrated = (_figure(median(route.replays)) for route in timing.routes)
    notes = [f"A full replay takes {on_the_fly} s on the fly, and {migrated} s once migrated."]
    notes.append(str(payback) if has_work else "There is nothing to migrate.")
    return Section(tables=_tables(timing, routes), notes=notes, details={"speed": details})


def _details_of(name: str, route: RouteTime, events: int) -> dict[str, Any]:
    return {
        "name": name,
        "seconds": [round(seconds, 6) for seconds in route.replays],
        "events_per_second": round(events / median(route.replays)),
        "stream_seconds": {"median": round(route.median_stream, 7), "worst": round(route.worst_stream, 7)},
    }


def _tables(timing: Timing, routes: dict[str, RouteTime]) -> list[Table]:
    title = f"Speed on {timing.engine}, for an application without our checks"
    columns = ["", "full replay, s", "median stream, ms", "worst stream, ms"]
    rows = [
        [name, _with_spread(route.replays), _figure(route.median_stream * 1000), _figure(route.worst_stream * 1000)]
        for name, route in routes.items()
    ]
    steps = [[name, _figure(seconds)] for name, seconds in timing.steps.items()]
    return [
        Table(title, columns, rows, is_detail=True),
        Table("Costliest steps", ["step", "seconds"], steps[:5], is_detail=True),
    ]


def _with_spread(seconds: list[float]) -> str:
    spread = f" ({_figure(min(seconds))} to {_figure(max(seconds))})" if len(seconds) > 1 else ""
    return _figure(median(seconds)) + spread


def _figure(number: float, digits: int = 3) -> str:
    """Round to significant digits, without an exponent."""
    return f"{number:.{min(max(1, digits - 1 - math.floor(math.log10(number or 1))), 6)}f}"
