"""Giving an application's own upcasters what `[steps]` declares for them."""

from msgspec.structs import replace

from workbench.errors import WorkbenchError, did_you_mean
from workbench.settings import StepSettings
from workbench.upcasting.steps import Example, Step


def with_declarations(steps: list[Step], declared: dict[str, StepSettings]) -> list[Step]:
    """Return the application's steps, each with its `discards`, `narrows` and `examples`."""
    kinds = [str(step.sources[0]) for step in steps]
    for kind in declared:
        if kind not in kinds:
            hint = did_you_mean(kind, kinds) or " A step of your own takes these as arguments."
            raise WorkbenchError(f'[steps."{kind}"]: no upcaster of `app` or `[program]` leaves this kind.{hint}')
    return [
        _declared(step, declared[kind]) if kind in declared else step for kind, step in zip(kinds, steps, strict=True)
    ]


def _declared(step: Step, settings: StepSettings) -> Step:
    if (settings.into or settings.dropped) and step.function and not step.leads_to_current:
        raise WorkbenchError(f'[steps."{step.sources[0]}"]: `into` and `dropped` are only for `[program]`.')
    examples = tuple(Example(example.given, example.gives) for example in settings.examples)
    narrows = (*step.narrows, *settings.narrows)
    return replace(step, discards=settings.discards, narrows=narrows, examples=examples)
