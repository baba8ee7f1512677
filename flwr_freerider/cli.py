"""The `freerider` command. Heavy imports wait until the options are known to be good."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from flwr_freerider.auditing.command import add_audit_command
from flwr_freerider.config import MAX_CLIENTS, NAMED_SETS, RunConfig
from flwr_freerider.console import escape_what_the_console_lacks
from flwr_freerider.distributions import installed_version, require_full_install
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.text import printable

NOT_FLAGS = {"resume", "deployment", "names"}
NOT_COMPARED = {"seed", "out", "data_dir", "device", "round_timeout"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FreeRiderError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    escape_what_the_console_lacks()
    try:
        options = vars(_parser().parse_args(arguments))
        options.pop("command")(**options)
    except FreeRiderError as error:
        print(f"freerider: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("freerider: interrupted; every finished round is saved", file=sys.stderr)
        return 130
    return 0


def _parser() -> Parser:
    parser = Parser(prog="freerider", description="Free-rider defence for Flower.")
    parser.add_argument("--version", action="version", version=installed_version())
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    simulate = commands.add_parser(
        "simulate", help="run a federation with riders", allow_abbrev=False
    )
    simulate.set_defaults(command=_simulate)
    for name, field in RunConfig.model_fields.items():
        if name not in NOT_FLAGS:
            _add_option(simulate, name, f"{field.description} (default: {field.default!r})")
    simulate.add_argument("--resume", metavar="DIR", type=Path, help="go on with the run in DIR")
    _add_engine_flags(simulate)

    report = commands.add_parser("report", help="rebuild a run's report.html and ledger.csv")
    report.set_defaults(command=_report)
    report.add_argument("folder", metavar="DIR", type=Path, help="a run folder, finished or not")
    report.add_argument(
        "--site",
        dest="sites",
        action="append",
        metavar="NAME",
        help="write only this site's record, to send to it. Give a name or node id, once or more",
    )

    statement = commands.add_parser("statement", help="divide a sum by a run's shares")
    statement.set_defaults(command=_statement)
    add = statement.add_argument
    add("folder", metavar="DIR", type=Path, help="the folder of a run with --contribution")
    add("--first", type=_count, metavar="ROUND", help="the period's first round (default: 1)")
    add("--last", type=_count, metavar="ROUND", help="its last round (default: the run's last)")
    add("--pool", metavar="SUM", help="the sum to divide, such as 2500.50")

    add_audit_command(commands)

    compare = commands.add_parser(
        "compare",
        help="try attacks against detectors",
        description="Every combination of the values given is run with each seed.",
    )
    compare.set_defaults(command=_compare)
    _add_experiment_flags(compare, "compare", repeats=5)
    compare.add_argument(
        "--seeds", nargs="+", type=int, default=(), help="these seeds, in place of --repeats"
    )
    compare.add_argument(
        "--ablations", action="store_true", help="add the default detector without each check"
    )
    compare.add_argument(
        "--sweep",
        nargs="+",
        default=(),
        metavar=("PARAMETER", "VALUE"),
        help="try these values in each attack and detector that has the parameter",
    )
    for name, field in RunConfig.model_fields.items():
        if name not in NOT_FLAGS | NOT_COMPARED:
            _add_option(compare, name, str(field.description), action="extend", nargs="+")

    papers = commands.add_parser("reproduce", help="reproduce a paper's experiments")
    paper = papers.add_subparsers(required=True, metavar="PAPER")
    dagmm = paper.add_parser("delta-dagmm", help="Tables 3 to 7 and Figures 3 to 10")
    dagmm.set_defaults(command=_experiment, module="delta_dagmm")
    _add_experiment_flags(dagmm, "delta-dagmm", repeats=50)
    dagmm.add_argument(
        "--large-repeats", type=_count, help="repeats with 1,000 clients (default: as --repeats)"
    )
    moon = paper.add_parser("moon", help="Table 1, with FedAvg as a control")
    moon.set_defaults(command=_experiment, module="moon")
    _add_experiment_flags(moon, "moon")
    _add_option(moon, "device", "where clients train (default: cpu)")
    for flag, default, what in [
        ("--rounds", 250, "MOON"),
        ("--control-rounds", None, "the FedAvg control"),
        ("--rider-rounds", 8, "MOON with two riders"),
    ]:
        text = f"rounds of {what} (default: {default or 'as --rounds'})"
        moon.add_argument(flag, type=_count, default=default, help=text)
    return parser


def _add_option(parser: argparse.ArgumentParser, name: str, text: str, **how: Any) -> None:
    field = RunConfig.model_fields[name]
    if field.annotation is bool:
        how = {"action": argparse.BooleanOptionalAction}
    elif choices := getattr(field.annotation, "__args__", None):
        how["metavar"] = "|".join(choices)
    elif name == "dataset":
        how["type"] = _dataset
    elif name == "data_dir":
        how["type"] = _absolute
    parser.add_argument(f"--{field.alias}", default=argparse.SUPPRESS, help=text, **how)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _absolute(text: str) -> str:
    """So that a run can be resumed from any folder."""
    return text and str(Path(text).expanduser().absolute())


def _dataset(text: str) -> str:
    return text if text in NAMED_SETS or not os.path.exists(_absolute(text)) else _absolute(text)


def _add_experiment_flags(parser: argparse.ArgumentParser, name: str, repeats: int = 0) -> None:
    add = parser.add_argument
    add("--data-dir", type=_absolute, default="", help="MNIST's IDX files (default: download)")
    add("--out", type=_absolute, default=f"runs/{name}", help="run again to resume (%(default)s)")
    add("--quick", action="store_true", help="a small version that takes about a minute")
    if repeats:
        add("--repeats", type=_count, default=repeats, help="seeds a cell (default: %(default)s)")
    _add_engine_flags(parser)


def _add_engine_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=int,
        help="Ray workers; 0 uses no Ray (default: all cores, or 4 for each GPU)",
    )
    parser.add_argument("--ray-address", metavar="HOST:PORT", help="join this Ray cluster")


def _quieten_flower() -> None:
    import flwr  # noqa: F401  (importing it sets the level)

    logging.getLogger("flwr").setLevel(logging.ERROR)


def _simulate(
    resume: Path | None, workers: int | None, ray_address: str | None, **options: Any
) -> None:
    require_full_install("a simulation")
    if not resume:
        RunConfig.parse({"clients": MAX_CLIENTS} | options)  # the data may yet set their number
    _quieten_flower()
    from flwr_freerider.report.folder import read_folder
    from flwr_freerider.report.terminal import print_round, print_summary
    from flwr_freerider.server.run_folder import RunFolder
    from flwr_freerider.simulation.run import simulate
    from flwr_freerider.task.partitions import site_count

    if not resume:
        config = RunConfig.parse(site_count(options) | options)
    else:
        config = (
            RunFolder(resume).config().replace(**options | {"out": str(resume), "resume": True})
        )
    _, folder = simulate(
        config,
        workers=workers,
        ray_address=ray_address,
        on_round=lambda federation: print_round(federation.history[-1], federation.config.rounds),
    )
    print_summary(read_folder(folder), folder)


def _compare(**options: Any) -> None:
    switches: dict[str, Any] = {
        name: [value]
        for name, value in options.items()
        if name in RunConfig.model_fields and isinstance(value, bool)
    }
    _experiment("comparison", **options | switches)


def _experiment(
    module: str, out: str, workers: int | None, ray_address: str | None, **options: Any
) -> None:
    require_full_install("an experiment")
    _quieten_flower()
    from flwr_freerider.experiments.batch import Batch

    experiment = import_module(f"flwr_freerider.experiments.{module}")
    experiment.run(Batch(Path(out), workers, ray_address), **options)


def _statement(folder: Path, **period: Any) -> None:
    from flwr_freerider.report.statement.command import write_statement
    from flwr_freerider.screening.checkpoint import books_in

    write_statement(folder, books_in(folder), **period)


def _report(folder: Path, sites: list[str] | None) -> None:
    from flwr_freerider.report.folder import read_folder
    from flwr_freerider.report.html import write_html, write_record
    from flwr_freerider.report.spreadsheet import write_csv

    view = read_folder(folder)
    if sites:
        names = view.file_names()
        for node in list(map(view.find, sites)):
            write_record(view, node, path := folder / f"record-{names[node]}.html")
            print(printable(f"Wrote the record of {view.name(node)} to {path}"))
        return
    write_html(view, folder / "report.html")
    write_csv(view, folder / "ledger.csv")
    print(printable(f"Wrote {folder / 'report.html'} and {folder / 'ledger.csv'}"))
