"""Name the free riders in a Flower federation, keep them out, and show who trained."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from flwr_freerider.attacks.base import Rider, View
    from flwr_freerider.auditing.rounds import audit
    from flwr_freerider.client.riders.mod import free_rider_mod
    from flwr_freerider.detection.base import Case, Detector, Finding, Update
    from flwr_freerider.detection.checks.base import Check
    from flwr_freerider.detection.evidence import Abstain, PValue, Strike
    from flwr_freerider.detection.standing import Standing
    from flwr_freerider.errors import FreeRiderError
    from flwr_freerider.events import (
        Banned,
        Event,
        HoldChanged,
        Pardoned,
        ReplyRejected,
        RoundJudged,
        StandingChanged,
    )
    from flwr_freerider.screening.decoders import from_changes, from_gradients
    from flwr_freerider.simulation.grid import SimulationGrid
    from flwr_freerider.strategies.guard import FreeRiderGuard
    from flwr_freerider.strategies.legacy import LegacyFreeRiderGuard

__all__ = [
    "Abstain",
    "Banned",
    "Case",
    "Check",
    "Detector",
    "Event",
    "Finding",
    "FreeRiderError",
    "FreeRiderGuard",
    "HoldChanged",
    "LegacyFreeRiderGuard",
    "PValue",
    "Pardoned",
    "ReplyRejected",
    "Rider",
    "RoundJudged",
    "SimulationGrid",
    "Standing",
    "StandingChanged",
    "Strike",
    "Update",
    "View",
    "audit",
    "free_rider_mod",
    "from_changes",
    "from_gradients",
]

# Loaded on first use: a client needs no server code, and the command line must switch Flower's
# telemetry off before Flower is imported.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "attacks.base": ["Rider", "View"],
        "auditing.rounds": ["audit"],
        "client.riders.mod": ["free_rider_mod"],
        "detection.base": ["Case", "Detector", "Finding", "Update"],
        "detection.checks.base": ["Check"],
        "detection.evidence": ["Abstain", "PValue", "Strike"],
        "detection.standing": ["Standing"],
        "errors": ["FreeRiderError"],
        "events": [
            "Banned",
            "Event",
            "HoldChanged",
            "Pardoned",
            "ReplyRejected",
            "RoundJudged",
            "StandingChanged",
        ],
        "screening.decoders": ["from_changes", "from_gradients"],
        "simulation.grid": ["SimulationGrid"],
        "strategies.guard": ["FreeRiderGuard"],
        "strategies.legacy": ["LegacyFreeRiderGuard"],
    },
)
