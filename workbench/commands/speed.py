"""The section of `wb verify` that says what each route would cost an application, and whether migrating pays."""

import math
from statistics import median

from workbench.findings import counted
from workbench.migration.rewrite import Outcome
from workbench.migration.upcasting import SIDES
from workbench.replay.timing import Timing
from workbench.report import Section, Table

NOISE = 0.005  # of a replay's time. The sample leaves at least this much open, however quiet the machine is


def speed(timing: Timing, outcome: Outcome) -> Section:
    """Compare the routes, and work out the payback. A migration costs a rehearsal, and writing once more."""
    events, migration = outcome.stats.counts["events_read"], outcome.seconds + outcome.writing_seconds
    slow, fast = (it.replays for it in timing.routes)
    savings = [before - after for before, after in zip(slow, fast, strict=True)]
    saved = median(savings)
    noise = max(NOISE * median(slow), median(abs(it - saved) for it in savings) * 2)
    pays_off_after = math.ceil(migration / saved) if outcome.counts["rows_planned"] and saved > noise else None
    routes, rows = [], []
    for name, (replays, usual, worst) in zip(SIDES, timing.routes, strict=True):
        seconds = {"seconds": [round(it, 6) for it in replays], "events_per_second": round(events / median(replays))}
        routes.append(
            {"name": name, **seconds, "stream_seconds": {"median": round(usual, 7), "worst": round(worst, 7)}}
        )
        spread = f" ({_figure(min(replays))} to {_figure(max(replays))})" if len(replays) > 1 else ""
        rows.append([name, _figure(median(replays)) + spread, _figure(usual * 1000), _figure(worst * 1000)])
    steps = [[name, _figure(seconds)] for name, seconds in timing.steps.items()]
    columns = ["", "full replay, s", "median stream, ms", "worst stream, ms"]
    tables = [
        Table(f"Speed on {timing.engine}, for an application without our checks", columns, rows),
        Table("Costliest steps", ["step", "seconds"], steps[:5]),
    ]
    details = {
        "engine": timing.engine,
        "routes": routes,
        "saved_seconds": round(saved, 6),
        "noise_seconds": round(noise, 6),
        "migration_seconds": round(migration, 4),
        "pays_off_after": pays_off_after,
        "within_noise": abs(saved) <= noise,
        "steps": [{"step": name, "seconds": round(seconds, 6)} for name, seconds in timing.steps.items()],
    }
    effect = f"saves {_figure(saved, 2)} s of a replay" if saved >= 0 else f"adds {_figure(-saved, 2)} s to a replay"
    note = f"Migrating is about {migration:.1f} s of work, and {effect}, give or take {_figure(noise, 1)} s. "
    if not outcome.counts["rows_planned"]:
        note = "There is nothing to migrate."
    elif pays_off_after:
        about = round(pays_off_after, 2 - len(str(pays_off_after)))
        note += f"It pays for itself after about {counted(about, 'full replay')}."
    else:
        note += "It never pays for itself in speed."
    return Section(tables=tables, notes=[note], details={"speed": details})


def _figure(number: float, digits: int = 3) -> str:
    """Round to significant digits, without an exponent."""
    return f"{number:.{min(max(1, digits - 1 - math.floor(math.log10(number or 1))), 6)}f}"
