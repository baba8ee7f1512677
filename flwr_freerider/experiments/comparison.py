"""`freerider compare`: attacks against detectors, over seeds and lists of settings."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from flwr_freerider.attacks import ATTACKS, attack_named
from flwr_freerider.config import NAMED_SETS, RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.experiments import plots
from flwr_freerider.experiments.batch import Batch, staleness
from flwr_freerider.experiments.measures import Done, Measures
from flwr_freerider.experiments.suspicion import tradeoff
from flwr_freerider.experiments.tables import Table, publish, write_rows
from flwr_freerider.experiments.trial import ABLATIONS, Trial
from flwr_freerider.plugins import NoSuchParameterError
from flwr_freerider.task.partitions import site_count
from flwr_freerider.text import counted

RIVALS = ("default", "delta-dagmm", "dagmm", "std-dagmm", "cosine", "foolsgold", "wef")
COMMON = {"dataset": "mnist", "dirichlet_alpha": 0.1, "rounds": 12, "action": "monitor"}
SHARE = 100  # examples a client, of a named data set
# Riders among ten clients, and how the data is shared out
SETTINGS = [(1, "iid"), (3, "dirichlet"), (7, "iid"), (3, "shards")]
FIRST_SEED, MOST_CELLS = 2000, 100_000
Groups = Mapping[str, Done]


def run(
    batch: Batch,
    data_dir: str,
    repeats: int,
    quick: bool,
    seeds: Sequence[int] = (),
    detector: Sequence[str] = (),
    ablations: bool = False,
    sweep: Sequence[str] = (),
    **lists: Sequence[Any],
) -> None:
    """Each of `lists` is an option of a simulation, with the values to try."""
    detectors = (*(detector or (["default"] if ablations else RIVALS)), *[*ABLATIONS] * ablations)
    detectors = tuple(dict.fromkeys(detectors))
    lists["attack"] = lists.get("attack", list(ATTACKS))
    if sweep:
        lists["attack"], detectors = _swept(lists["attack"], detectors, *sweep)
    seeds = seeds or range(FIRST_SEED, FIRST_SEED + (1 if quick else repeats))
    configs = _configs(data_dir, seeds, quick, lists)
    if len(detectors) > 1 and any(config.action != "monitor" for config in configs):
        raise FreeRiderError("an action changes the run for every detector: give one --detector")
    trials = [Trial(config, detectors) for config in configs]
    for trial in trials:
        if trial.config.seed == seeds[0]:
            trial.check()
    done = batch.run(trials)

    varied = _varied(configs)
    by_attack = _grouped(done, lambda config: config.attack)
    by_setting = _grouped(done, lambda config: _spell(config, varied))
    tables = [_overview(done, detectors), *_breakdown("attack", by_attack, detectors)]
    if varied:
        tables += _breakdown("setting", by_setting, detectors)
    _write_summary(batch, by_attack, varied, detectors)
    _draw(batch, done, detectors)
    method = _method(configs, varied) + staleness(done)
    publish(batch.folder, "Attacks against detectors", method, tables)


def _swept(
    attacks: Sequence[str], detectors: Sequence[str], parameter: str, *values: str
) -> tuple[list[str], tuple[str, ...]]:
    """Each attack and detector that has the parameter, once for each of its values."""
    if not values:
        raise FreeRiderError("--sweep takes the name of a parameter, and then its values")

    def tuned(name: str, value: str, make: Callable[[str], object]) -> str:
        try:
            make(with_value := f"{name}@{parameter}={value}")
        except NoSuchParameterError:
            return name
        return with_value

    gangs = [
        ",".join(tuned(name.strip(), value, attack_named) for name in gang.split(","))
        for gang, value in product(attacks, values)
    ]
    make = Trial(RunConfig()).detector
    watchers = [tuned(name, value, make) for name, value in product(detectors, values)]
    if {*gangs, *watchers} == {*attacks, *detectors}:
        raise FreeRiderError(f"none of these attacks and detectors has a parameter {parameter!r}")
    return list(dict.fromkeys(gangs)), tuple(dict.fromkeys(watchers))


def _configs(
    data_dir: str, seeds: Sequence[int], quick: bool, lists: Mapping[str, Sequence[Any]]
) -> list[RunConfig]:
    common = COMMON | {"data_dir": data_dir} | ({"rounds": 6} if quick else {})
    if (count := math.prod(map(len, [seeds, *lists.values()]))) > MOST_CELLS:
        raise FreeRiderError(f"these make {count:,} combinations; the limit is {MOST_CELLS:,}")
    chosen = [common | dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    cells = [setting | options for options in chosen for setting in _settings(options, quick)]
    return list(dict.fromkeys(RunConfig.parse(cell | {"seed": s}) for s in seeds for cell in cells))


def _settings(options: Mapping[str, Any], quick: bool) -> list[dict[str, Any]]:
    """What the comparison itself varies, as far as the user's options leave it open."""
    if sites := site_count(options):
        return [sites]
    share = {"samples_per_client": SHARE} if options["dataset"] in NAMED_SETS else {}
    if options.keys() & {"free_riders", "partition", "clients"}:
        return [share]
    pairs = SETTINGS[1:2] if quick else SETTINGS
    return [share | {"free_riders": riders, "partition": split} for riders, split in pairs]


def _varied(configs: Sequence[RunConfig]) -> list[str]:
    """The options that differ between runs of one attack."""
    first = {config.attack: config.options() for config in configs}
    differing = {
        key
        for config in configs
        for key, value in config.options().items()
        if value != first[config.attack][key]
    }
    return [key for key in configs[0].options() if key in differing - {"seed"}]


def _spell(config: RunConfig, keys: Sequence[str]) -> str:
    options = config.options()
    return ", ".join(f"{key} {options[key]}" for key in keys)


def _grouped(done: Done, label: Callable[[RunConfig], str]) -> Groups:
    groups: dict[str, list[Any]] = {}
    for trial, result in done:
        groups.setdefault(label(trial.config), []).append((trial, result))
    return groups


def _method(configs: Sequence[RunConfig], varied: Sequence[str]) -> str:
    told = ["dataset", "model", "clients", "rounds", "partition"]
    told += configs[0].model_dump(by_alias=True, exclude_defaults=True)
    untold = {*varied, "seed", "attack", "data-dir", "collude"}
    if all(config.partition != "dirichlet" for config in configs):
        untold.add("dirichlet-alpha")
    shared = [key for key in dict.fromkeys(told) if key not in untold]
    seeds = list(dict.fromkeys(config.seed for config in configs))
    return (
        f"{counted(len(configs), 'run')} with {_spell(configs[0], shared)}, on "
        f"{counted(len(seeds), 'seed')} ({', '.join(map(str, seeds))}). All detectors watch the "
        "same runs. Brackets hold 95% intervals. For a share of clients that is Wilson's, which "
        "takes them as independent. For the rest it is a bootstrap over runs, left out when they "
        "all agree. An unproven client showed no evidence of work: that is no accusation, so it "
        "does not count towards F1. AUC is the chance that a rider is more suspect than an honest "
        "client of its run."
    )


def _overview(done: Done, detectors: Sequence[str]) -> Table:
    def row(name: str, of: Measures) -> list[str]:
        shares = (of.convicted, of.convicted_or_unproven, of.falsely_accused, of.honest_unproven)
        return [
            name,
            *(f"{score:.2f}" for score in (of.f1, of.auc)),
            *(f"{share:.1f}" for share in shares),
            f"{of.honest_convicted:,} of {of.honest:,}",
            *(f"{figure:.1f}" for figure in (of.rounds_to_convict, of.accuracy)),
        ]

    headings = ["Detector", "F1", "AUC", "Riders convicted, %", "Convicted or unproven, %"]
    headings += ["Honest convicted, %", "Honest unproven, %", "False accusations"]
    rows = [row(name, Measures.of(done, name)) for name in detectors]
    return Table("Detectors", [*headings, "Rounds to convict", "Model accuracy, %"], rows)


def _breakdown(by: str, groups: Groups, detectors: Sequence[str]) -> list[Table]:
    found = {
        label: [Measures.of(done, name) for name in detectors] for label, done in groups.items()
    }

    def table(title: str, cell: Callable[[Measures], str]) -> Table:
        rows = [[label, *map(cell, row)] for label, row in found.items()]
        return Table(f"By {by}: {title}", [by.capitalize(), *detectors], rows)

    def caught(of: Measures) -> str:
        return f"{of.convicted:.0f}" + f" ({of.unproven.value or 0:.0f})" * bool(of.unproven.value)

    accuracies = [[label, f"{row[0].accuracy:.1f}"] for label, row in found.items()]
    return [
        table("riders convicted (and unproven), %", caught),
        table("honest clients convicted, %", lambda of: f"{of.falsely_accused:.1f}"),
        table("AUC", lambda of: f"{of.auc:.2f}"),
        table("rounds to convict", lambda of: f"{of.rounds_to_convict:.1f}"),
        Table(f"By {by}: the model's accuracy", [by.capitalize(), "Accuracy, %"], accuracies),
    ]


def _write_summary(
    batch: Batch, by_attack: Groups, varied: Sequence[str], detectors: Sequence[str]
) -> None:
    rows = [
        {"detector": name, "attack": attack}
        | {key: cell[0][0].config.options()[key] for key in varied}
        | {"seeds": len(cell), **Measures.of(cell, name).columns()}
        for attack, done in by_attack.items()
        for cell in _grouped(done, lambda config: _spell(config, varied)).values()
        for name in detectors
    ]
    write_rows(batch.folder / "summary.csv", rows)


def _draw(batch: Batch, done: Done, detectors: Sequence[str]) -> None:
    curves, settings = {}, {}
    for name in detectors:
        found = [result["detectors"][name] for _, result in done]
        # Format version 1 has no suspicions.
        riders, honest = (
            [value for one in found for value in one.get(key, ())]
            for key in ("rider_suspicions", "honest_suspicions")
        )
        if riders and honest:
            curves[name], own = tradeoff(riders, honest), Measures.of(done, name)
            settings[name] = own.falsely_accused.value or 0, own.convicted.value or 0
    rows = [
        {"detector": name, "threshold": level, "falsely_accused": accused, "convicted": caught}
        for name, curve in curves.items()
        for level, accused, caught in curve
    ]
    write_rows(batch.folder / "thresholds.csv", rows)
    figure = plots.tradeoffs(curves, settings)
    for suffix in ("png", "pdf"):
        plots.save(figure, batch.folder / f"thresholds.{suffix}")
