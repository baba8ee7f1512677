"""The page's Jinja template. It is Python because Flower's app bundle takes only .py files."""

from flwr_freerider.report.page.closing import CLOSING
from flwr_freerider.report.page.evidence import EVIDENCE
from flwr_freerider.report.page.macros import MACROS
from flwr_freerider.report.page.opening import OPENING
from flwr_freerider.report.page.record import RECORD
from flwr_freerider.report.page.shares import SHARES

PAGE = MACROS + OPENING + SHARES + EVIDENCE + CLOSING + RECORD
