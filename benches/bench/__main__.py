"""Runs the chosen sections against one model server, and prints their tables."""

import argparse
import sys
import time
from collections.abc import Callable

from . import features, peers, routing, scaling, search, serve
from .lab import Lab, WrongAnswer, hardware, open_lab

# The store comes last, as the disk is busy for a while after its million runs.
SECTIONS: dict[str, Callable[[Lab], None]] = {
    "peers": peers.compare,
    "features": features.measure,
    "routing": routing.measure,
    "wait": routing.wait,
    "search": search.measure_quality,
    "search-speed": search.measure_speed,
    "serve": serve.measure,
    "overlap": scaling.overlap,
    "scaling": scaling.sizes,
    "store": scaling.store,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(SECTIONS)}")
    names, code = parser.parse_args().sections or list(SECTIONS), 0
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no section `{min(unknown)}`; there are: {', '.join(SECTIONS)}")
    with open_lab() as lab:
        print(hardware())
        for name in names:
            print(f"\n## {name}", flush=True)
            since = time.monotonic()
            lab.forget_runs()
            try:
                SECTIONS[name](lab)
            except WrongAnswer as wrong:
                print(f"{name} stopped at a wrong answer: {wrong}", file=sys.stderr)
                code = 1
            print(f"{name} took {time.monotonic() - since:.0f} s", file=sys.stderr)
    return code


sys.exit(main())
