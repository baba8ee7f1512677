"""What each standing, check, attack and measurement means, in the same words for every view."""

from flwr_freerider.detection.standing import Standing

STANDINGS = {
    Standing.WORKING: "Its updates show that it trains.",
    Standing.UNDECIDED: "Too little is known either way.",
    Standing.IDLE: "It sends nothing new, so it contributes nothing. No accusation.",
    Standing.UNPROVEN: "It shows no work where others do, or is always left out. No accusation.",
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

# Each completes "It looks for ...".
CHECKS = {
    "replay": "the shared model's last changes sent back as new work",
    "copied": "one number repeated, and copies of a client's own or another client's update",
    "unstructured": "random numbers in place of training",
    "silence": "clients that send nothing new",
    "work": "the traces that real training leaves across the model's layers",
    "trees": "replies with no new tree, and copies of trees that were sent",
    "delta-dagmm": "unusual updates from clients that have shown no work",
}

# Each completes "The rider ...".
ATTACKS = {
    "constant": "sets every weight to one number",
    "uniform": "sends random weights",
    "echo": "returns the model unchanged",
    "linear": "adds random noise that fades slowly",
    "exponential": "adds random noise that fades quickly",
    "delta": "repeats the shared model's last change",
    "delta-noise": "repeats the shared model's last change, with noise",
    "matched-noise": "adds noise as large as the shared model's last change",
    "advanced": "repeats the shared model's last change, scaled and partly noised",
    "cleaned": "repeats the shared model's last change, cut down to its main directions",
    "shaped": "adds noise that is shaped to look like training",
    "mimic": "adds noise that is shaped like the shared model's last change",
    "pruned": "sets the model's smallest weights to zero",
    "few-weights": "adds noise to a few weights",
    "biases": "adds noise to the biases alone",
    "bent": "distorts the shared model's last change alike in every layer",
    "spectral": "remixes the shared model's last change alike in every layer",
    "rescaled": "rescales the shared model's last change, unit by unit",
    "ring": "shares forged updates with other riders, so that they vouch for each other",
    "failing": "answers every round with an error",
    "latecomer": "connects only for the last two rounds",
    "fitful": "trains in one turn of five, and fails in the others",
    "repeat": "trains once, and then sends that update every round",
    "twin": "sends the same update as other riders",
    "made-up": "trains on random data",
    "lazy": "trains on a small part of its data, and claims all of it",
    "other-data": "trains on data that has nothing to do with the task",
    "dreamt": "trains on data that it makes from the model",
    "mislabelled": "trains on wrong labels",
    "inflated": "trains honestly, but claims ten times its examples",
}

MEASUREMENTS = {
    "evidence": "How far the evidence has come towards a conviction, from 0 to 1.",
    "coherence": "How much structure the update has, from 0 to 1. Random noise scores about 0.",
    "direction": "How far it points where other updates do. Noise is mostly under 3.",
    "persistence": "How far its updates follow a pattern over the rounds. Noise is mostly under 3.",
    "energy": "How unusual the update is.",
    "threshold": "The energy above which an update counted as unusual in that round.",
}


def rider(attack: str) -> str:
    """What a rider of this attack does, if it is a built-in one.

    >>> rider("uniform@high=1"), rider("my_attack:Shuffled")
    ('It sends random weights.', '')
    """
    conduct = ATTACKS.get(attack.partition("@")[0])
    return f"It {conduct}." if conduct else ""
