"""What a timing was taken on."""

import platform
import re
from pathlib import Path

from joblib import cpu_count


def machine() -> str:
    details = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", details.read_text()) if details.exists() else []
    processor = names[0] if names else platform.processor() or platform.machine()
    return f"Processor: {processor}. Cores: {cpu_count()}."
