"""The default detector's checks. A new one is a file here and a line in `built_in`."""

from flwr_freerider.detection.checks.alignment import Alignment
from flwr_freerider.detection.checks.base import Check
from flwr_freerider.detection.checks.direction import Direction
from flwr_freerider.detection.checks.noise import Noise
from flwr_freerider.detection.checks.nothing_new import NothingNew
from flwr_freerider.detection.checks.older_marks import OlderMarks
from flwr_freerider.detection.checks.persistence import Persistence
from flwr_freerider.detection.checks.random_weights import RandomWeights
from flwr_freerider.detection.checks.recycled import Recycled
from flwr_freerider.detection.checks.repeat import Repeat
from flwr_freerider.detection.checks.twins import Twins
from flwr_freerider.detection.checks.unusual import Unusual
from flwr_freerider.detection.checks.watermark import Watermark
from flwr_freerider.detection.checks.work import EvidenceOfWork


def built_in(
    *,
    output_layer: str | None,
    seed: int,
    noisy_clients: bool,
    questions: int,
    min_examples: int | None,
) -> list[Check]:
    """In the order that they run. An update that one has struck is no witness for the next."""
    return [
        Watermark(),
        OlderMarks(),
        Recycled(),
        RandomWeights(),
        Noise(flags=not noisy_clients),
        *([] if noisy_clients else [Direction(), Persistence()]),
        Repeat(),
        NothingNew(questions, min_examples),
        Twins(),
        Alignment(),
        EvidenceOfWork(),
        Unusual(output_layer=output_layer, seed=seed, flags=not noisy_clients),
    ]
