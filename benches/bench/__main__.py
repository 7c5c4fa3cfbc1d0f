"""Runs the chosen sections against one model server, and prints their tables."""

import argparse
from collections.abc import Callable

from . import peers, scaling
from .lab import Lab, hardware, open_lab

SECTIONS: dict[str, Callable[[Lab], None]] = {
    "peers": peers.compare,
    "scaling": scaling.sizes,
    "store": scaling.store,
    "overlap": scaling.overlap,
}

parser = argparse.ArgumentParser(prog="benches/run")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(SECTIONS)}")
chosen = [SECTIONS[name] for name in parser.parse_args().sections or SECTIONS]
with open_lab() as lab:
    print(hardware())
    for section in chosen:
        section(lab)
