"""One validated run configuration, for the command line and `flwr run` alike."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from flwr_freerider.algorithms import ALGORITHMS
from flwr_freerider.attacks import ATTACKS, attack_named
from flwr_freerider.attacks.shirking import Twin
from flwr_freerider.detection import DETECTORS, WEF
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.plugins import is_plugin
from flwr_freerider.task.sources import has_named_sites

MAX_CLIENTS = 100_000
NAMED_SETS = ("digits", "mnist", "mnist-pairs", "fashion-mnist", "cifar10")
UNSTATED = "auto"  # `free-riders` and `action` under `flwr run`, which passes every key


class RunConfig(BaseModel):
    """Each field is a flag of `freerider simulate` and a run-config key, spelt with hyphens."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
    )

    dataset: str = Field(
        "digits", description=f"{', '.join(NAMED_SETS)}, a Hugging Face id, or your file or folder"
    )
    data_dir: str = Field("", description="folder with the IDX files; empty downloads them")
    classes: str = Field("", description="your data's classes in order, separated by commas")
    label: str = Field("", description="the column of a table that holds the classes")
    site: str = Field("", description="the column of a table that names each row's site")
    differing_columns: str = Field(
        "", description="columns that rightly differ between sites, separated by commas"
    )
    samples_per_client: int = Field(0, ge=0, description="mean share; 0 shares out all the data")
    partition: Literal["iid", "dirichlet", "shards"] = Field(
        "iid", description="how the data is shared out"
    )
    dirichlet_alpha: float = Field(0.5, gt=0, description="smaller is more uneven")
    holdout: float = Field(0, ge=0, lt=1, description="part of each share kept for local accuracy")

    model: str = Field(
        "mlp", description="linear, mlp, cnn, cnn-bn, moon-cnn, resnet18 or module:factory"
    )
    algorithm: str = Field("sgd", description=f"how honest clients train: {', '.join(ALGORITHMS)}")
    optimizer: Literal["sgd", "momentum", "adam"] = Field("sgd", description="local optimizer")
    learning_rate: float = Field(0.02, gt=0, description="local learning rate")
    batch_size: int = Field(10, ge=1, description="local batch size")
    drop_last: bool = Field(False, description="leave out each epoch's short last batch")
    epochs: int = Field(1, ge=1, description="local epochs a round")
    mu: float = Field(0.01, ge=0, description="weight of MOON's contrastive loss")
    temperature: float = Field(0.5, gt=0, description="MOON's temperature")
    projection_dim: int = Field(0, ge=0, le=4096, description="projection head's width; 0 is none")

    clients: int = Field(10, ge=1, le=MAX_CLIENTS, description="clients, riders included")
    fraction: float = Field(1.0, gt=0, le=1, description="part of the clients sampled each round")
    rounds: int = Field(20, ge=1, description="rounds of training")
    free_riders: int = Field(
        1, ge=0, description="how many of the clients ride; of named sites, none unless asked"
    )
    attack: str = Field(
        "linear", description=f"one or more, with commas, of {', '.join(ATTACKS)} or module:name"
    )
    attack_start: int = Field(1, ge=1, description="riders train honestly before this round")
    attack_rate: float = Field(1.0, gt=0, le=1, description="part of its rounds that a rider rides")
    collude: bool = Field(False, description="riders pool the models that they are sent")
    fake_reports: bool = Field(False, description="riders vary their reports to wef by epoch")

    detector: str = Field("default", description=f"{', '.join([*DETECTORS, WEF])} or module:name")
    action: Literal["monitor", "exclude", "ban", "withhold"] = Field(
        "exclude", description="what happens to riders; a deployment's default is withhold"
    )
    false_accusation_rate: float = Field(
        1e-4, gt=0, lt=1, description="tolerated chance of accusing an honest client in a run"
    )
    noisy_clients: bool = Field(False, description="honest clients add privacy noise")
    require_work: bool = Field(False, description="treat idle and unproven clients as free riders")
    drill: bool = Field(False, description="play decoy riders, to see what the guard would catch")
    contribution: bool = Field(
        False, description="measure each site's share, on examples taken out of the test set"
    )
    output_layer: str = Field("", description="the array that Delta-DAGMM reads; empty finds it")

    seed: int = Field(
        0,
        ge=0,
        lt=2**63,
        description="fixes the shares, model, riders and the weights that are checked",
    )
    device: Literal["cpu", "cuda"] = Field("cpu", description="where clients train")
    out: str = Field("", description="run folder; empty makes a new one under runs/")
    round_timeout: float = Field(3600, gt=0, description="seconds to wait for a round's replies")
    resume: bool = Field(False, description="go on from the checkpoint in `out`, if it has one")
    deployment: bool = Field(False, description="real nodes, whose roles the server does not know")
    names: str = Field("", description="JSON file that maps a deployment's node ids to names")

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """Validate options, or raise one message that names the first bad one."""
        try:
            return cls.model_validate(dict(options))
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["type"] == "value_error":
                raise FreeRiderError(str(problem["ctx"]["error"])) from None
            option = str(problem["loc"][0]).replace("_", "-")
            raise FreeRiderError(f"{option} = {problem['input']!r}: {problem['msg']}") from None

    def options(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)

    def replace(self, **changes: Any) -> Self:
        return self.parse(self.model_dump() | changes)

    @property
    def attacks(self) -> list[str]:
        return self.attack.split(",")

    def riders(self) -> dict[int, str]:
        """The attack of each riding partition. This is the truth, so no detector may see it."""
        if self.deployment:
            return {}
        chosen = np.random.default_rng([self.seed, 1]).permutation(self.clients)[: self.free_riders]
        return {int(index): self.attacks[n % len(self.attacks)] for n, index in enumerate(chosen)}

    @field_validator("attack")
    @classmethod
    def _without_spaces(cls, value: str) -> str:
        return ",".join(name.strip() for name in value.split(","))

    @field_validator("detector")
    @classmethod
    def _known_detector(cls, value: str) -> str:
        """A user's own is loaded by the server, so that clients need not have its module."""
        if value not in (known := [*DETECTORS, WEF]) and not is_plugin(value):
            raise ValueError(
                f"unknown detector {value!r}: choose from {', '.join(known)} or module:name"
            )
        return value

    @field_validator("algorithm")
    @classmethod
    def _known_algorithm(cls, value: str) -> str:
        if value not in ALGORITHMS:
            raise ValueError(f"unknown algorithm {value!r}: choose from {', '.join(ALGORITHMS)}")
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_attacks(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Twins need the colluders' folder."""
        names = str(options.get("attack", "linear")).split(",")
        riders = [attack_named(name.strip()) for name in names]
        twins = any(isinstance(rider, Twin) for rider in riders)
        return options | {"collude": True} if twins else options

    @model_validator(mode="before")
    @classmethod
    def _named_sites_ride_only_when_asked(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Or a real hospital would be shown as convicted. To name an attack is to ask."""
        if options.get("free-riders") == UNSTATED:
            is_asked = options.get("attack", "linear") != "linear"
        elif options.keys() & {"free-riders", "free_riders"}:
            return options
        else:
            is_asked = "attack" in options
        data = (str(options.get(key, "")) for key in ("dataset", "label", "site"))
        return options | {"free-riders": int(is_asked or not has_named_sites(*data))}

    @model_validator(mode="before")
    @classmethod
    def _deployments_withhold(cls, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("action", UNSTATED) != UNSTATED:
            return options
        return options | {"action": "withhold" if options.get("deployment") else "exclude"}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.free_riders > self.clients:
            raise ValueError(
                f"free-riders ({self.free_riders}) cannot exceed clients ({self.clients})"
            )
        if self.require_work and self.detector != "default" and not is_plugin(self.detector):
            raise ValueError("require-work needs the default detector")
        if self.deployment and self.detector == WEF:
            raise ValueError("wef takes clients at their word, so it is for simulations only")
        return self
