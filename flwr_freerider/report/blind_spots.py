"""What a run could not judge, each with its remedy, for the summary and the page."""

from collections.abc import Iterator

from flwr_freerider.detection.reasons import BlindSpot
from flwr_freerider.detection.standing import Standing
from flwr_freerider.detection.work_record import FEWEST_PEERS
from flwr_freerider.report.entry import CheckTally
from flwr_freerider.report.glossary import CHECKS
from flwr_freerider.report.view import RunView
from flwr_freerider.text import counted

ROUNDS_TO_CONVICT, ROUNDS_TO_SHOW_WORK = 5, 10  # of a client's own, as they usually are
SENDING = (Standing.WORKING, Standing.UNDECIDED, Standing.UNPROVEN)
# These pass with more rounds or clients, which have sentences of their own.
PASSING = (BlindSpot.NO_STEP, BlindSpot.FEW_UPDATES, BlindSpot.FEW_CLIENTS)
REMEDIES = {BlindSpot.SHARED_DATA.name: "See whether the clients load the same data."}
ALWAYS = (
    "Riders who work together, or who forge with great care, can pass for clients that train. "
    "Harmful updates (poisoning) are not looked for."
)


def blind_spots(view: RunView) -> list[str]:
    """Those of this run come first, and those of every run last."""
    detector = view.config.get("detector", "default")
    if detector == "none":
        return ["No detector was switched on, so any client may be riding. Use the default one."]
    spots = list(_unjudged(view))
    if _is_unreadable(view):  # more rounds, other detectors and examples would not help
        return spots
    if "work" in view.checks:
        spots += [*_too_few_rounds(view), *_too_small(view)]
    elif detector != "default" and "trees" not in view.checks:
        spots.append(
            f"The detector {detector} looks for no evidence of training, so a client that it does "
            "not accuse may still be riding. The default detector looks for that."
        )
    return [*spots, *_blind_checks(view), _worth_of_data(view), ALWAYS]


def mostly_blind(view: RunView) -> dict[str, CheckTally]:
    """The checks that abstained in most rounds."""
    return {name: tally for name, tally in view.checks.items() if tally.abstained > tally.ran}


def _is_unreadable(view: RunView) -> bool:
    standings = set(map(view.standing, view.nodes))
    return standings == {Standing.UNJUDGED} and not (view.checks or view.contributions)


def _unjudged(view: RunView) -> Iterator[str]:
    if unjudged := sum(view.standing(node) == Standing.UNJUDGED for node in view.nodes):
        yield (
            f"{counted(unjudged, 'client')} could not be judged at all, and may be riding. Each "
            "one's reason says why."
        )


def _too_few_rounds(view: RunView) -> Iterator[str]:
    needed = ROUNDS_TO_CONVICT if _lack_for_work(view) else ROUNDS_TO_SHOW_WORK
    unsettled = [node for node in view.participation if view.standing(node) == Standing.UNDECIDED]
    if young := sum(view.participation[node].rounds < needed for node in unsettled):
        yield (
            f"{counted(young, 'undecided client')} took part in fewer than {needed} rounds, which "
            "can be too few to judge a client. Run more rounds, or sample more clients in each."
        )


def _too_small(view: RunView) -> Iterator[str]:
    """The server's own examples do what evidence of work would."""
    if (lack := _lack_for_work(view)) and not view.contributions:
        yield (
            f"A well-disguised rider cannot be found here: {lack}. Labelled examples on the server "
            "would find one instead."
        )


def _lack_for_work(view: RunView) -> str:
    work = mostly_blind(view).get("work")
    if work and work.cause == BlindSpot.ONE_LAYER.name:
        return "that takes a model with two layers that train"
    senders = sum(view.standing(node) in SENDING for node in view.nodes)
    if senders <= FEWEST_PEERS:
        return f"that takes {FEWEST_PEERS + 1} clients whose updates are used, not {senders}"
    return ""


def _blind_checks(view: RunView) -> Iterator[str]:
    for name, tally in mostly_blind(view).items():
        if tally.cause not in [spot.name for spot in (*PASSING, BlindSpot.ONE_LAYER)]:
            rounds = counted(tally.ran + tally.abstained, "round")
            blind = f"The {name} check could not tell in {tally.abstained:,} of {rounds}"
            purpose = f" It looks for {CHECKS[name]}." if name in CHECKS else ""
            yield f"{blind}: {tally.reason}.{purpose} {REMEDIES.get(tally.cause, '')}".rstrip()


def _worth_of_data(view: RunView) -> str:
    who = "A client that trains on made-up, mislabelled or very little data"
    if view.contributions:
        return (
            f"{who} is not convicted for that. It usually gets a small share, but on a small "
            "model, such as a linear one, it can get a full share."
        )
    if view.unmeasured:  # a note gives the cause
        return f"{who} can pass for one that works, since contributions were not measured."
    if view.config.get("loss"):
        return f"{who} can pass for one that works, until more rounds have been measured."
    return f"{who} can pass for one that works. {_give_examples(view)}"


def _give_examples(view: RunView) -> str:
    option = "the contribution option" if "dataset" in view.config else "loss="
    return f"To see what each client adds, give the server some labelled examples, with {option}."
