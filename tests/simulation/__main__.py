"""`make simulate`"""

import argparse
import functools
import gc
import multiprocessing
import os
import time

from benchmarks.broken import BREAKS, broken

from simulation.run import simulate
from simulation.year import simulate_year


def one(seed, mechanism):
    with broken(mechanism):
        return simulate(seed)


def main():
    parser = argparse.ArgumentParser(description="Run real workers through seeded faults.")
    parser.add_argument("--seeds", type=int, default=100, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=1, help="the first of them")
    parser.add_argument("--seed", type=int, help="run this one, and print its whole trace")
    parser.add_argument("--broken", choices=BREAKS, help="break one mechanism, to see it caught")
    parser.add_argument("--year", action="store_true", help="run one app for 52 weeks")
    options = parser.parse_args()
    gc.set_threshold(50_000)
    for name in [each for each in os.environ if each.upper().startswith(("REDRAFT_", "OPENAI_"))]:
        del os.environ[name]

    if options.year:
        findings, weeks, count = simulate_year(options.seed or 1)
        print(*weeks, *findings, f"{count} documents, {len(findings)} findings", sep="\n")
        return bool(findings)
    if options.seed is not None:
        report = one(options.seed, options.broken)
        print(report.drawn, *report.trace, *report.findings, sep="\n")
        return bool(report.findings)

    began, failed = time.monotonic(), []
    seeds = range(options.first, options.first + options.seeds)
    # Caches of agents keep each seed's world alive, so a process runs only a few.
    with multiprocessing.Pool(maxtasksperchild=10) as pool:
        for report in pool.imap(functools.partial(one, mechanism=options.broken), seeds):
            if report.findings:
                # One story is enough to start on.
                brief = f"seed {report.seed} FAILED: {report.findings[0]}"
                print(brief if failed else report.story(), flush=True)
                failed.append(report.seed)
            if report.seed % 100 == 0:
                print(f"... seed {report.seed}, at {time.monotonic() - began:.0f} s", flush=True)
    print(f"{len(failed)} of {len(seeds)} seeds failed, in {time.monotonic() - began:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
