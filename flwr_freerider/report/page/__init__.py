"""The pages' Jinja templates. They are Python because Flower's app bundle takes only .py files."""

from flwr_freerider.report.page.closing import CLOSING
from flwr_freerider.report.page.evidence import EVIDENCE
from flwr_freerider.report.page.macros import MACROS
from flwr_freerider.report.page.opening import OPENING
from flwr_freerider.report.page.record import RECORD_ALONE, RECORD_IN_REPORT, RECORD_MACRO
from flwr_freerider.report.page.shares import SHARES

PAGE = MACROS + RECORD_MACRO + OPENING + SHARES + EVIDENCE + CLOSING + RECORD_IN_REPORT
RECORD_PAGE = MACROS + RECORD_MACRO + RECORD_ALONE
