"""What a run fixed about its data when it began, and must go on with."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.encoding import Encoding
from flwr_freerider.task.samples import Dataset


class SavedTask(BaseModel):
    model_config = ConfigDict(frozen=True)

    encoding: Encoding | None  # format version 1 kept none
    named_categories: dict[str, tuple[str, ...]] = {}  # the columns, as versions 2 and 3 kept them
    checksum: str | None = None  # of all the data, since version 4
    sites: dict[str, str | None] = {}  # each one's checksum, since version 3
    began_before_version_3: bool = False

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def check_same_data(self, source: str, dataset: Dataset) -> None:
        """On other rows, a record would pass to another site, or training rows to the test set."""
        changes = self._site_changes(dataset.site_checksums) if dataset.sites else []
        if changes or not self._has_same_rows(dataset):
            raise FreeRiderError(
                f"this run cannot go on, since its data {source} has changed: "
                f"{', '.join(changes[:6]) or 'it has other rows, or another order of them'}. Put "
                "it back as it was, or start a new run"
            )

    def _site_changes(self, checksums: dict[str, str]) -> list[str]:
        changes = [f"{name!r} is gone" for name in self.sites if name not in checksums]
        changes += [f"{name!r} is new" for name in checksums if name not in self.sites]
        return changes + [
            f"{name!r} has other rows"
            for name, checksum in checksums.items()
            if self.sites.get(name) not in (None, checksum)
        ]

    def _has_same_rows(self, dataset: Dataset) -> bool:
        if self.checksum:
            return self.checksum == dataset.checksum
        if self.began_before_version_3 or not self.encoding:
            return True
        # Version 3 has only the mean of the training rows to tell by.
        then, now = self.encoding, self.encoding.fitted_to(dataset.train.x)
        return len(now.mean) == len(then.mean) and bool(
            np.allclose(now.mean, then.mean, rtol=1e-5, atol=1e-4 * np.array(then.std))
        )
