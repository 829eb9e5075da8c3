"""Timing whole processes."""

import subprocess
import sys
import time
from pathlib import Path

OUT = Path(__file__).parent / "out"
CNNVIZ = (sys.executable, "-m", "cnnviz_cli")


def timed(*command, **options):
    """Seconds, and what the process printed."""
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, **options)
    return time.perf_counter() - start, done.stdout
