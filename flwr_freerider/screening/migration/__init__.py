"""Guard state of earlier format versions, brought up to date one version at a time.

What a step leaves out starts afresh, and what is no longer used is ignored. Versions 1 and 2 stored
the kind of a strike only in words, so their steps quote those words.
"""

from flwr_freerider.screening.migration import version1, version2, version3
from flwr_freerider.storage import State


def migrated(state: State, version: int) -> State:
    for step in (version1, version2, version3)[version - 1 :]:
        state = step.upgraded(state)
    return state
