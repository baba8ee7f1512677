"""What the standings mean and what the checks did, in the same words for every view."""

from collections import defaultdict
from collections.abc import Mapping

from flwr_freerider.detection.standing import Standing
from flwr_freerider.report.entry import CheckTally

MEANINGS = {
    Standing.WORKING: "Its updates show that it trains.",
    Standing.UNDECIDED: "Too little is known either way.",
    Standing.IDLE: "It sends nothing new, so it contributes nothing. No accusation.",
    Standing.UNPROVEN: "It shows no work where its peers do, or is always left out. No accusation.",
    Standing.CONVICTED: "It is accused of free riding.",
    Standing.UNJUDGED: "Its replies cannot be read.",
}
BY_URGENCY = (
    Standing.CONVICTED,
    Standing.UNPROVEN,
    Standing.IDLE,
    Standing.UNJUDGED,
    Standing.UNDECIDED,
    Standing.WORKING,
)


def always_ran(checks: Mapping[str, CheckTally]) -> list[str]:
    return [name for name, tally in checks.items() if not tally.abstained]


def abstentions(checks: Mapping[str, CheckTally]) -> list[tuple[str, str, str]]:
    """The checks that abstained alike, how often they ran, and why not. The blindest first.

    >>> abstentions({"a": CheckTally(0, 3, "no marks"), "b": CheckTally(0, 3, "no marks")})
    [('a, b', 'never ran', 'no marks')]
    """
    groups = defaultdict(list)
    for name, tally in sorted(checks.items(), key=lambda item: item[1].ran):
        if tally.abstained:
            often = f"ran in {tally.ran:,} of {tally.ran + tally.abstained:,} rounds"
            groups[often if tally.ran else "never ran", tally.reason].append(name)
    return [(", ".join(names), *group) for group, names in groups.items()]
