"""The end of a run in plain lines, for the log and the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from flwr_freerider.detection.reasons import abstained
from flwr_freerider.detection.standing import Standing
from flwr_freerider.report import glossary
from flwr_freerider.report.blind_spots import blind_spots, mostly_blind
from flwr_freerider.report.scoring import Tally
from flwr_freerider.report.view import SIMULATED_RIDING, RunView
from flwr_freerider.text import counted, listed, natural, printable

MOST_REASONS, MOST_NAMES, MOST_NOTES = 5, 8, 8  # under one heading
MOST_SHARES = 25
HEADINGS = {
    "wronged": "Named, although honest",
    "convicted": "Convicted of free riding",
    "silent": "Named for never contributing, but not convicted",
    "missed": "Riders that were not caught",
    "failing": "Taking the model, but sending mostly errors or broken replies",
    "nothing": "Contributing nothing, but not accused",
    "unproven": "Showing no work, but not accused",
    "unjudged": "Not judged",
    "hinted": "Not accused, but may have a bug",
    "undecided": "Neither accused nor shown to work",
    "working": "Shown to work",
}


def summary(view: RunView) -> list[str]:
    return [*findings(view), *_shares(view), *caveats(view)]


def findings(view: RunView) -> list[str]:
    """Each client under one heading, the gravest first."""
    groups = defaultdict(list)
    for node in sorted(view.nodes, key=lambda node: natural(view.name(node))):
        groups[_group(view, node)].append(node)
    lines = [_headline(view)]
    for group, heading in HEADINGS.items():
        if nodes := groups[group]:
            lines += [f"{heading} ({len(nodes):,}):", *_clients(view, nodes, group)]
    return list(map(printable, [*lines, *_held(view)]))


def caveats(view: RunView) -> list[str]:
    if not view.nodes:
        return []
    lines = ["What this run cannot tell:", *(f"  - {spot}" for spot in blind_spots(view))]
    return list(map(printable, [*lines, *_drill(view), *_notes(view)]))


def truth(view: RunView) -> list[str]:
    """How a simulation's verdicts compare with who really rode."""
    if view.attacks is None:
        return []
    outcomes, riders = Counter(map(view.outcome, view.nodes)), len(view.attacks)
    silent, wronged, missed = outcomes["silent"], outcomes["wronged"], outcomes["missed"]
    caught = outcomes["convicted"] + silent
    honest = f"Honest clients accused: {wronged:,}."
    if not riders:
        return [f"Nobody rode in this simulation. {honest}"]
    tally = Tally(caught, wronged, riders - caught)
    scores = f"Recall {tally.recall:.3f}."
    if caught + wronged:
        scores = f"Precision {tally.precision:.3f}, recall {tally.recall:.3f}, F1 {tally.f1:.3f}."
    fates = f"{caught - silent:,} convicted, " + f"{silent:,} named for silence, " * bool(silent)
    fates += f"{riders - caught - missed:,} unproven and {missed:,} missed"
    return [SIMULATED_RIDING, f"Of {counted(riders, 'rider')}: {fates}. {honest} {scores}"]


def _headline(view: RunView) -> str:
    if not view.nodes:
        return "No client has been asked to train."
    counts = Counter(map(view.standing, view.nodes))
    tally = ", ".join(f"{counts[one]:,} {one}" for one in glossary.BY_URGENCY if counts[one])
    rounds = counted(len(view.history) or len(view.rounds), "round")
    nobody = "" if counts[Standing.CONVICTED] else " Nobody was convicted."
    return f"Free-rider summary of {counted(counts.total(), 'client')}, {rounds}: {tally}.{nobody}"


def _group(view: RunView, node: int) -> str:
    if (outcome := view.outcome(node)) in ("wronged", "convicted", "silent", "missed"):
        return outcome
    standing, part = view.standing(node), view.participation.get(node)
    if part and part.mostly_failed:
        return "failing"
    if standing == Standing.IDLE or (part and not part.kept):
        return "nothing"
    return "hinted" if standing != Standing.UNPROVEN and view.has_hint(node) else standing


def _clients(view: RunView, nodes: list[int], group: str) -> Iterator[str]:
    """Clients with the same reason share it."""
    if group == Standing.WORKING:
        yield f"  {listed([view.name(node) for node in nodes], MOST_NAMES)}"
        return
    alike = defaultdict(list)
    for node in nodes:
        reason = _failures(view, node) if group == "failing" else view.reason(node)
        alike[reason, (view.attacks or {}).get(node)].append(node)
    for (reason, attack), same in list(alike.items())[:MOST_REASONS]:
        yield f"  {listed([_who(view, node) for node in same], MOST_NAMES)}"
        if attack:
            yield f"    Simulated rider ({attack}). {glossary.rider(attack)}".rstrip()
        if reason:
            yield f"    {'For each: ' * (len(same) > 1)}{reason}"
    if unlisted := sum(map(len, list(alike.values())[MOST_REASONS:])):
        yield f"  ... and {unlisted:,} more, which the report names."


def _failures(view: RunView, node: int) -> str:
    part, is_served = view.participation[node], view.config.get("action") not in (None, "withhold")
    return (
        f"It gave an error, a broken reply or none in {part.failed:,} of its "
        f"{counted(part.rounds, 'round')}, which is no proof of riding."
    ) + ' action="withhold" would send it no newer model until it trains.' * is_served


def _shares(view: RunView) -> Iterator[str]:
    """Of a crowd, the largest."""
    parts = sorted(view.contributions.items(), key=lambda item: -item[1].share)
    if parts:
        yield "Shares of the contribution, which report.statement() turns into amounts:"
    for node, part in parts[:MOST_SHARES]:
        yield printable(f"  {_who(view, node)}: {part}")
    if parts[MOST_SHARES:]:
        yield f"  ... and {len(parts) - MOST_SHARES:,} more, which the report names."


def _held(view: RunView) -> Iterator[str]:
    alike = defaultdict(list)
    for node in sorted(view.held, key=lambda node: natural(view.name(node))):
        alike[view.held[node]].append(_who(view, node))
    if alike:
        yield f"Held back from the newest model, which accuses nobody ({len(view.held):,}):"
    for hold, names in list(alike.items())[:MOST_REASONS]:
        yield from (f"  {listed(names, MOST_NAMES)}", f"    {hold}")
    if unlisted := sum(map(len, list(alike.values())[MOST_REASONS:])):
        yield f"  ... and {unlisted:,} more, which the report names."


def _who(view: RunView, node: int) -> str:
    """An audit's node ids are made from the names, so they tell nothing."""
    has_both = view.names.get(node) and not view.config.get("audit")
    return f"{view.name(node)} (node {node})" if has_both else view.name(node)


def _drill(view: RunView) -> Iterator[str]:
    if not view.drill:
        return
    played = {attack: result for attack, result in view.drill.items() if result.rounds}
    missed = [attack for attack, result in played.items() if not result.caught]
    yield (
        f"The drill played {counted(len(played), 'attack')} with decoy riders, and caught "
        f"{len(played) - len(missed)}. It could not play {len(view.drill) - len(played)} others."
    )
    yield from (f"  - Not caught: {attack}. {glossary.rider(attack)}".rstrip() for attack in missed)


def _notes(view: RunView) -> Iterator[str]:
    """Without those that repeat a blind spot."""
    told = {abstained(name, tally.reason) for name, tally in mostly_blind(view).items()}
    notes = [note for note in view.notes if note not in told]
    if notes:
        yield "Notes:"
    yield from (f"  - {note}" for note in notes[:MOST_NOTES])
    if notes[MOST_NOTES:]:
        yield f"  ... and {len(notes) - MOST_NOTES:,} more in the report."
