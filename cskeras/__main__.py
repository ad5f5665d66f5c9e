"""`python -m cskeras`."""

import sys

from cskeras.cli import run_process

sys.exit(run_process())
