"""A member's gains over its rounds, and what they say of its standing."""

from dataclasses import dataclass, field, replace

import numpy as np

from flwr_freerider.contribution.resampling import RESAMPLES, spread
from flwr_freerider.detection.chance import HINTED, LIKELY
from flwr_freerider.detection.geometry import ratio
from flwr_freerider.detection.standing import Assessment, Standing

FEWEST_ROUNDS, PATIENCE = 3, 5  # measured ones, before it can be working and unproven
# Shares of its peers' mean gain, for a client that claims as many examples as they do
FAIR, NOTHING = 0.25, 0.1
FADE = 0.7  # of its recent activity, each round
# Its recent activity: below the first it may have stopped, and above the second its gains are
# fresh enough to outweigh a lack of other evidence.
STOPPED, ONGOING = 0.4, 0.85

ADDS = "Its updates clearly improve the model on the server's examples, more than a rider's could."
ADDS_LITTLE = "Its updates improve the model on the server's examples far less than others' do."
ADDS_NOTHING = (
    "Its updates do next to nothing for the model on the server's examples, while other clients' "
    "improve it. Its data may be scant or unlike the server's."
)
UNSURE = "The server's examples do not yet show whether its updates add anything."
TRAINS = "Its updates show the signs of training."
HARMS = (
    "Its updates clearly raise the loss on the server's examples. Wrong labels would do that, and "
    "so would correctly labelled cases of another kind than the server's."
)


@dataclass(frozen=True)
class Contribution:
    """A site's share of what all sites did for the loss on the server's examples.

    Attributes:
        share: Its part of the whole, from 0 to 1.
        low: The lower end of the share's 95% interval, or None if `loss` gives a single number.
        high: The upper end.
        harmful: Its updates surely raise that loss.

    Examples:
        >>> print(Contribution(0.314, 0.25, 0.38))
        31.4% (25.0% to 38.0%)
    """

    share: float
    low: float | None = None
    high: float | None = None
    harmful: bool = False

    def __str__(self) -> str:
        digits = 1 if not 0 < (self.high or self.share) < 0.01 else 3
        interval = "" if self.low is None else f" ({self.low:.{digits}%} to {self.high:.{digits}%})"
        return f"{self.share:.{digits}%}{interval}"


def _blank() -> np.ndarray:
    return np.zeros(1 + RESAMPLES, np.float32)


@dataclass
class Account:
    """Each array is a sum over rounds."""

    rounds: int = 0  # in which its update was measured
    gain: np.ndarray = field(default_factory=_blank)
    everyones: np.ndarray = field(default_factory=_blank)  # their mean gain in those rounds
    peers: np.ndarray = field(default_factory=_blank)  # the same, without its own
    harm: np.ndarray = field(default_factory=_blank)  # of the gains' roots, uphill less downhill
    size: float = 1.0  # its claimed count as a share of the usual one, up to 1
    recent_activity: float = 1.0  # its turns with an update of its own that moved the loss

    @property
    def error(self) -> float:
        """The standard error of the root of its gain beside everyone's."""
        return float(spread(np.sqrt(ratio(self.gain, self.everyones))))

    @property
    def adds(self) -> bool:
        # A gain is a square, so chance adds to it, and adds as much again in the resamples.
        root = np.sqrt(self.gain)
        is_sure = 2 * root[0] - root[1:].mean() > HINTED * spread(root)
        return bool(self.rounds >= FEWEST_ROUNDS and is_sure and self._beyond(FAIR)[0] >= 0)

    @property
    def is_harmful(self) -> bool:
        """Under skew a useful update can raise the loss too, so it must also gain little."""
        is_sure = self.harm[0] > LIKELY * spread(self.harm) + 1e-9
        return bool(self.rounds >= FEWEST_ROUNDS and is_sure and self._beyond(FAIR)[0] < 0)

    def informed(self, assessment: Assessment, *, peers_work: bool) -> Assessment:
        """It convicts nobody, since the server's examples may lack a site's cases."""
        standing, reason = assessment.standing, assessment.reason
        if standing not in (Standing.WORKING, Standing.UNDECIDED, Standing.UNPROVEN):
            return assessment
        is_doubted = standing == Standing.UNPROVEN
        if self.adds and self.recent_activity >= (ONGOING if is_doubted else STOPPED):
            standing, reason = Standing.WORKING, ADDS
        elif peers_work and self.rounds >= PATIENCE and self._is_surely_under(NOTHING):
            standing, reason = Standing.UNPROVEN, ADDS_NOTHING
        elif not is_doubted and self.rounds and self._is_surely_under(FAIR):
            standing, reason = Standing.UNDECIDED, ADDS_LITTLE
        elif not is_doubted:
            reason = f"{TRAINS} {UNSURE}" if standing == Standing.WORKING else UNSURE
        if self.is_harmful:
            reason = HARMS
        informed = replace(assessment, standing=standing, reason=reason)
        return informed if reason == assessment.reason else informed.with_hint(assessment.hint)

    def _beyond(self, share: float) -> np.ndarray:
        return np.asarray(np.sqrt(self.gain) - np.sqrt(share * self.size * self.peers))

    def _is_surely_under(self, share: float) -> bool:
        margin = self._beyond(share)
        return bool(margin[0] + HINTED * spread(margin) < 0)
