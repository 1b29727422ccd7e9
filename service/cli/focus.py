"""Reports how much of its focus a campaign has reached."""

from dataclasses import dataclass

from fuzzer.reach import listed
from service.cli.options import counted, err, out
from service.daemon.campaign import Campaign
from service.escaping import inert

_SHOWN = 20


@dataclass(frozen=True)
class Row:
    function: str
    lines: list[int]
    reached: list[int]
    programs: int


def rows(campaign: Campaign) -> list[Row]:
    """Return a row for each function, from the build on which most of it was reached."""
    found = [
        Row(
            str(goal),
            listed(goal.changed),
            listed(goal.changed & guide.on_target.get(goal.path, 0)),
            guide.hits[str(goal)],
        )
        for guide in campaign.guides.values()
        for goal in guide.aim.goals
    ]
    best = {row.function: row for row in sorted(found, key=lambda row: len(row.reached))}
    return [best[function] for function in dict.fromkeys(row.function for row in found)]


def as_json(campaign: Campaign) -> list[dict[str, object]]:
    return [
        vars(row) | {"lines": len(row.lines), "reached": len(row.reached)} for row in rows(campaign)
    ]


def print_reach(campaign: Campaign) -> None:
    if not (found := rows(campaign)):
        return
    lines = sum(len(row.lines) for row in found)
    reached = sum(len(row.reached) for row in found)
    out.print(f"\nReached {reached:,} of the {lines:,} lines in focus:", style="bold")
    for row in found[:_SHOWN]:
        out.print(inert(f"  {row.function}  {_progress(row)}"))
    if found[_SHOWN:]:
        out.print(f"  and {len(found) - _SHOWN:,} more functions, which --json lists")


def _progress(row: Row) -> str:
    if not row.reached:
        return "not reached"
    text = f"{len(row.reached)} of {len(row.lines)}, by at least {counted(row.programs, 'program')}"
    if missed := [str(line) for line in row.lines if line not in row.reached]:
        text += f"; not line {', '.join(missed[:10])}{', …' * bool(missed[10:])}"
    return text


def was_reached(campaign: Campaign) -> bool:
    """Warn of changes that cannot be watched, and return False if no other was reached."""
    for change in dict.fromkeys(x for guide in campaign.guides.values() for x in guide.aim.unseen):
        err.print(inert(f"The focus cannot see whether this ran: {change}."))
    found = rows(campaign)
    if campaign.plan.scope.focus and not found:
        err.print("The focus has no line to reach, so the campaign was not aimed.")
    if found and not any(row.reached for row in found):
        err.print("error: No program reached a line in focus.")
        return False
    return True
