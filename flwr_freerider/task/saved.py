"""What a run fixed about its data when it began, and must go on with."""

from pydantic import BaseModel, ConfigDict

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.encoding import Encoding


class SavedTask(BaseModel):
    model_config = ConfigDict(frozen=True)

    encoding: Encoding | None  # format version 1 kept none
    sites: dict[str, str | None] = {}  # each one's checksum, which version 2 did not keep
    began_before_version_3: bool = False

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def check_sites(self, source: str, checksums: dict[str, str]) -> None:
        """A record belongs to one site's name and rows, and must not pass to another's."""
        changes = [f"{name!r} is gone" for name in self.sites if name not in checksums]
        changes += [f"{name!r} is new" for name in checksums if name not in self.sites]
        changes += [
            f"{name!r} has other rows"
            for name, checksum in checksums.items()
            if self.sites.get(name) not in (None, checksum)
        ]
        if changes:
            raise FreeRiderError(
                f"this run cannot go on, since the sites of {source} have changed: "
                f"{', '.join(changes[:6])}. Put them back as they were, or start a new run"
            )
