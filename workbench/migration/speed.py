"""What each route costs, and whether migrating pays."""

import math
from statistics import median

from workbench.findings import counted
from workbench.migration.planner import Survey
from workbench.report import Report, Table

SIDES = ("on the fly", "migrated")
NOISE = 0.05  # two runs of one route differ by about this much even on a quiet machine


def add_speed(report: Report, engine: str, times: list[list[float]], migration: float, survey: Survey) -> None:
    """`times` are each route's seconds, one for each repeat. All seconds are summed over the workers."""
    events, (slow, fast) = report.counts["events_read"], map(median, times)
    noise = max(NOISE * slow, *(max(each) - min(each) for each in times))
    within_noise = abs(slow - fast) <= noise
    pays_off_after = None if within_noise or fast > slow else math.ceil(migration / (slow - fast))
    routes, rows = [], []
    for name, each in zip(SIDES, times, strict=True):
        rate = round(events / median(each))
        routes.append({"name": name, "seconds": [round(it, 4) for it in each], "events_per_second": rate})
        spread = f" ({min(each):.2f} to {max(each):.2f})" if len(each) > 1 else ""
        rows.append([f"replay, {name}", f"{median(each):.2f}{spread}", rate])
    rows.append(["the migration", f"{migration:.2f}", round(events / migration)])
    report.tables.append(Table(f"Speed on {engine}", ["", "seconds", "events a second"], rows))
    if costs := [(name, seconds) for name, seconds in survey.step_seconds.most_common(5) if seconds]:
        rows = [[name, f"{seconds:.3f}"] for name, seconds in costs]
        report.tables.append(Table("Costliest steps", ["step", "seconds, estimated"], rows))
    report.details["speed"] = {
        "engine": engine,
        "routes": routes,
        "migration_seconds": round(migration, 4),
        "pays_off_after": pays_off_after,
        "within_noise": within_noise,
        "steps": [{"step": name, "seconds": round(it, 4)} for name, it in survey.step_seconds.most_common()],
    }
    if pays_off_after:
        report.notes.append(f"Migrating pays for itself after {counted(pays_off_after, 'full replay')}.")
    elif within_noise:
        report.notes.append(
            "The routes' speeds are within the noise of each other: migrating would not pay for itself."
        )
    else:
        report.notes.append("The migrated copy is slower to replay: migrating would not pay for itself.")
