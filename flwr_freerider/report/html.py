"""The report and a site's record: each is one file, with no use of the network."""

import base64
import hashlib
import io
import math
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from flwr_freerider.gate.holds import model_name
from flwr_freerider.report import charts, glossary
from flwr_freerider.report.blind_spots import blind_spots
from flwr_freerider.report.digest import SIGNS, Digest
from flwr_freerider.report.evidence import Picture, cells
from flwr_freerider.report.page import PAGE, RECORD_PAGE
from flwr_freerider.report.page.script import SCRIPT
from flwr_freerider.report.page.style import STYLE
from flwr_freerider.report.records import FACTS, Line, facts, measurements, records_json
from flwr_freerider.report.spreadsheet import dump_csv
from flwr_freerider.report.view import SIMULATED_RIDING, RunView
from flwr_freerider.storage import replacing
from flwr_freerider.text import counted, printable, sentence, spans

MOST_EMBEDDED_ENTRIES = 30_000
LARGEST_PLAIN_CSV, LARGEST_DOWNLOAD = 500_000, 2_000_000  # bytes
# A page gets passed around, so it leaves out where things lie on the server.
UNSHOWN = {"format_version", "out", "data-dir", "names", "resume", "deployment", "audit"}
SIMULATED = {"free-riders", "attack", "attack-start", "attack-rate", "collude"}


def write_html(view: RunView, path: Path) -> None:
    head = list(islice(view.entries(), MOST_EMBEDDED_ENTRIES + 1))
    small = len(head) <= MOST_EMBEDDED_ENTRIES
    if small:  # read once; a longer ledger is streamed, to spare memory
        view = replace(view, entries=head.__iter__)
    digest = Digest(view)
    accuracies = {
        round: row["accuracy"]
        for round, row in enumerate(view.history, 1)
        if math.isfinite(row.get("accuracy", math.nan))
    }
    write_page(
        path,
        PAGE,
        view=view,
        has_riders=bool(view.attacks),
        is_simulated=view.attacks is not None,
        digest=digest,
        blind_spots=blind_spots(view),
        measurements=measurements(digest),
        picture=Picture(digest),
        records=records_json(view, digest),
        work_chart=charts.work_chart(digest),
        accuracies=accuracies,
        accuracy_chart=charts.accuracy_chart(accuracies),
        energy_chart=charts.energy_chart(digest),
        settings=_settings(view.config),
        download=_download(view) if small and head else None,
    )


def write_record(view: RunView, node_id: int, path: Path) -> None:
    """The template is given no other client's findings, and the page has no script."""
    entries = [entry for entry in view.entries() if entry.node_id == node_id]
    digest = Digest(replace(view, entries=entries.__iter__))
    client = digest.client(node_id)
    write_page(
        path,
        RECORD_PAGE,
        view=RunView(
            config=view.config, run_name=view.run_name, date=view.date, finished=view.finished
        ),
        has_riders=bool(view.attacks),
        is_simulated=view.attacks is not None,
        client=client,
        facts=facts(view, client),
        lines=[Line(entry.round, entry) for entry in entries],
        measurements=measurements(digest),
    )


def write_page(path: Path, template: str, **values: object) -> None:
    page = _template(template).render(values)
    with replacing(path, durable=False) as file:
        file.write(page.encode())


@cache
def _template(source: str) -> Template:
    environment = Environment(
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cells=cells, counted=counted, sentence=sentence, spans=spans)
    # The page's policy lets this one script run, and no other.
    script_hash = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    parts = {"STYLE": Markup(STYLE), "SCRIPT": Markup(SCRIPT), "SCRIPT_HASH": script_hash}
    words = {
        "SIGNS": SIGNS,
        "FACTS": FACTS,
        "glossary": glossary,
        "model_name": model_name,
        "frame": charts,
        "SIMULATED_RIDING": SIMULATED_RIDING,
    }
    return environment.from_string(source, parts | words)


def _shown(value: object) -> object:
    """Every string passes here on its way into the page, before it is escaped."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    unshown = UNSHOWN | SIMULATED if config.get("deployment") else UNSHOWN
    settings = {key: value for key, value in config.items() if key not in unshown and value != ""}
    if "dataset" in settings:
        settings["dataset"] = Path(str(settings["dataset"])).name
    return settings


def _download(view: RunView) -> tuple[str, str] | None:
    """The name and the data URL of the ledger, zipped if it is long."""
    file = io.BytesIO()
    dump_csv(view, file)
    name, kind, content = "ledger.csv", "text/csv", file.getvalue()
    if len(content) > LARGEST_PLAIN_CSV:
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has a fixed date, so the same run always gives the same page.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 3)
        name, kind, content = "ledger.zip", "application/zip", file.getvalue()
    if len(content) > LARGEST_DOWNLOAD:
        return None
    return name, f"data:{kind};base64,{base64.b64encode(content).decode()}"
