"""The guards' options, validated in one place."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    StrictStr,
    ValidationError,
    field_validator,
    model_validator,
)

from flwr_freerider.detection import DETECTORS
from flwr_freerider.detection.base import Detector
from flwr_freerider.detection.checks.base import Check
from flwr_freerider.detection.default import Settings
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.screening.nodes import as_node_id
from flwr_freerider.screening.reasons import quoted

Action = Literal["monitor", "exclude", "ban", "withhold"]
NodeId = Annotated[int, BeforeValidator(as_node_id)]
MAX_COUNT_RATIO = 10_000  # a hospital can have thousands of times the examples of a practice


class Options(BaseModel):
    """Text that spells a number or a switch, as a run's configuration gives it, is read as such."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    detector: Any
    action: Action = "exclude"
    seed: int | None = Field(ge=0)
    false_accusation_rate: float = Field(gt=0, lt=1)
    noisy_clients: bool = False
    min_examples: int | None = Field(None, ge=1)
    trusted: frozenset[NodeId] = frozenset()
    output_layer: str | None = Field(coerce_numbers_to_str=True)
    max_count_ratio: float | None = Field(MAX_COUNT_RATIO, ge=1)
    decode: Callable[..., Any] | None
    loss: Callable[..., Any] | None
    require_work: bool
    checks: tuple[InstanceOf[Check], ...]
    drill: bool
    names: Mapping[NodeId, StrictStr] | None = None
    on_event: Callable[..., Any] | None
    last_round: int | None = Field(None, ge=1)

    @classmethod
    def parse(cls, **options: object) -> Self:
        """Validate options, or raise one message that names the first bad one."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = str(problem["ctx"]["error"]) if problem["type"] == "value_error" else ""
            if not problem["loc"]:
                raise FreeRiderError(cause) from None
            name = str(problem["loc"][0])
            given = quoted(options[name])
            raise FreeRiderError(f"{name}={given}: {cause or problem['msg']}") from None

    def make_detector(self) -> Detector:
        if isinstance(self.detector, Detector):
            return self.detector
        settings = {field.name: getattr(self, field.name) for field in fields(Settings)}
        settings["seed"] = self.seed or 0
        return DETECTORS[self.detector](Settings(**settings))

    def shown(self) -> dict[str, object]:
        """What the report's page says of them."""
        is_named = isinstance(self.detector, str)
        return {
            "detector": self.detector if is_named else type(self.detector).__name__,
            "false-accusation-rate": self.false_accusation_rate,
            "require-work": self.require_work,
            "action": self.action,
            **({"loss": True} if self.loss else {}),
        }

    @field_validator("trusted", mode="before")
    @classmethod
    def _any_collection(cls, nodes: object) -> Sequence[object]:
        if isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable):
            raise ValueError("it must be a list of node ids")
        return list(nodes)

    @field_validator("detector")
    @classmethod
    def _known_detector(cls, detector: object) -> object:
        if isinstance(detector, Detector) or (isinstance(detector, str) and detector in DETECTORS):
            return detector
        raise ValueError(
            f"unknown detector {quoted(detector)}: choose from {', '.join(DETECTORS)}, or pass an "
            "instance of a flwr_freerider.Detector subclass"
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.require_work or self.checks) and self.detector != "default":
            raise ValueError("require_work and checks need the default detector")
        return self
