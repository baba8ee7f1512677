"""What the server tells a client of the built-in task in each round."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, RecordDict

from flwr_freerider.detection.weights import Weights
from flwr_freerider.strategies.records import to_weights
from flwr_freerider.task.encoding import Encoding

REPORT = "weight-frequencies"  # what WEF-Defense asks of clients, in orders and in replies
COUNT = "num-examples"  # the metric by which replies are weighted


@dataclass(frozen=True, eq=False)
class Orders:
    round: int
    weights: Weights
    input_shape: tuple[int, ...]
    encoding: Encoding
    pool: Path | None  # the folder that colluding riders share
    wants_report: bool  # for WEF-Defense

    @classmethod
    def read(cls, content: RecordDict) -> "Orders":
        config: dict[str, Any] = dict(content.config_records["config"])
        return cls(
            config["server-round"],
            to_weights(content.array_records["arrays"]),
            tuple(config["input-shape"]),
            Encoding.model_validate_json(config["encoding"]),
            Path(config["pool"]) if "pool" in config else None,
            REPORT in config,
        )

    def config(self) -> ConfigRecord:
        """All but the weights, as a message carries it."""
        return ConfigRecord(
            {
                "server-round": self.round,
                "input-shape": list(self.input_shape),
                "encoding": self.encoding.model_dump_json(),
                **({"pool": str(self.pool)} if self.pool else {}),
                **({REPORT: True} if self.wants_report else {}),
            }
        )
