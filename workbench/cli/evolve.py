"""Commands for changing an event's shape."""

import click

from workbench.cli import common
from workbench.report import Report


@common.command("new", "wb new MoneyDeposited")
@click.argument("type")
def new(type: str) -> Report:
    """Write a type's next schema version and its step.

    If you have already written the schema, the step is drafted from the difference.
    """
    from workbench.commands.new import new

    return new(common.load_project(), type)


@common.command("check-upcasters", "wb check-upcasters --examples 500 --seed 7")
@click.option("--examples", type=click.IntRange(min=0), metavar="N", help="Random inputs for each step. Default: 25.")
@click.option("--seed", type=int, metavar="N", help="Try other random inputs. Default: 0.")
@common.store
@common.show_values
def check_upcasters(store: str | None, show_values: bool, **effort: int | None) -> Report:
    """Try every step on inputs generated from its schema.

    No store is read, unless --store names one: then every stored event goes through the chain as well.
    """
    from workbench.checks.step_check import Effort
    from workbench.checks.stored import add_stored_events
    from workbench.commands.check_upcasters import check_upcasters

    project = common.load_project(store)
    report = check_upcasters(project, Effort(**{name: value for name, value in effort.items() if value is not None}))
    if store:
        add_stored_events(project, report, show_values)
    return report


@common.command("lock", "wb lock --retire MoneyDeposited.v1")
@click.option("--retire", metavar="KIND", multiple=True, help="Let this old version and its step go. Repeatable.")
@common.store
def lock(retire: tuple[str, ...], store: str | None) -> Report:
    """Record the released schemas and what each step does.

    From then on, check-upcasters fails when one of them changes. Only --retire reads the store.
    """
    from workbench.commands.lock import lock

    return lock(common.load_project(store), retire)


COMMANDS: list[click.Command] = [new, check_upcasters, lock]
