"""Most riders are mistakes. These name the bug that would leave the same evidence."""

from flwr_freerider.detection.reasons import Sign

CHECK = "Check whether"  # how each hint begins
NEVER_LOADS = (
    f"{CHECK} it loads the shared model: its replies follow its own last reply, and not the model "
    "that it was sent."
)
_UNTRAINED = (
    f"{CHECK} its optimizer is bound to an old model, made before the weights were loaded, and "
    "whether its weights are frozen."
)
_NEW_NETWORK = f"{CHECK} it builds a new network each round, and does not load the shared model."
_OLD_NETWORK = (
    f"{CHECK} it loads the shared model into the network that it sends back, and whether its "
    "optimizer is bound to another one."
)
_SAME_NETWORK = (
    f"{CHECK} it builds a new network from the same seed each round, and whether its optimizer is "
    "bound to another model than the one that it sends back."
)
_BY_SIGN = {
    Sign.RANDOM_WEIGHTS: _NEW_NETWORK,
    Sign.SAME_REPLY: _SAME_NETWORK,
    Sign.UNCHANGED: _UNTRAINED,
    Sign.RESCALED: _UNTRAINED,
    Sign.COPIED_TREES: f"{CHECK} it loads the shared model, and sends the trees that it adds.",
    Sign.OLD_MODEL: _OLD_NETWORK,
}


def hint_for(reason: str) -> str:
    """
    >>> hint_for(Sign.NOISE), "frozen" in hint_for(Sign.UNCHANGED)
    ('', True)
    """
    return next((hint for sign, hint in _BY_SIGN.items() if reason.startswith(sign)), "")
