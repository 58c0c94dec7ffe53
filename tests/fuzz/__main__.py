"""Checks the programs of a range of seeds. Prints each failure as a program to paste, and then counts."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.fuzz.campaign import packs, run_pack
from tests.fuzz.workers import Worker


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("seeds", nargs="?", default="0:500", metavar="FIRST:STOP", help="or one seed")
    parser.add_argument("--target", choices=["c", "numpy", "cuda"], default="c", help="cuda is the emulator")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="the number of processes")
    parser.add_argument("--tries", type=int, default=150, help="the most programs to try in shrinking one")
    options = parser.parse_args()
    first, _, stop = options.seeds.partition(":")
    start, total = time.perf_counter(), Counter()
    with contextlib.ExitStack() as stack:
        # Thousands of programs would push everything else out of the user's cache.
        os.environ.setdefault("SYMOP_CACHE_DIR", stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        worker = Worker(options.target, stack)

        def run(seeds):
            counts, reports = run_pack(seeds, {"target": options.target}, worker, options.tries)
            print(*reports, sep="\n", end="\n" * bool(reports), flush=True)
            return counts

        with ThreadPoolExecutor(options.jobs) as threads:
            total = sum(threads.map(run, packs(int(first), int(stop or int(first) + 1))), total)
    print(
        f"{total['programs']} programs passed, {total['failures']} failed, "
        f"and NumPy refused {total['invalid']}. "
        f"Of {total['results']} results with elements, {total['compared']} were compared closely. "
        f"It took {time.perf_counter() - start:.0f} s, and {sum(os.times()[:4]):.0f} s of CPU."
    )
    return bool(total["failures"])


if __name__ == "__main__":
    sys.exit(main())
