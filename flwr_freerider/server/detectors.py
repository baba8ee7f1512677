"""What the `detector` option names, in the form that a guard takes."""

from typing import Protocol, runtime_checkable

import numpy as np

from flwr_freerider import plugins
from flwr_freerider.detection import WEF, baseline
from flwr_freerider.detection.base import Detector
from flwr_freerider.detection.checks.base import Check


@runtime_checkable
class ReadsReports(Protocol):
    """A detector that is also given what each client says of its training, as WEF-Defense is."""

    reports: dict[int, np.ndarray]


def detector_and_checks(name: str) -> tuple[str | Detector, list[Check]]:
    """A user's check joins those of the default detector."""
    if not plugins.is_plugin(name):
        return baseline("wef:WefDefense") if name == WEF else name, []
    own = plugins.load(name, Detector, Check)
    return ("default", [own]) if isinstance(own, Check) else (own, [])
