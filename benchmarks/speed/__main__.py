"""Measure each row of docs/performance.md and its baseline in one run.

Usage: python -m benchmarks.speed [GROUP ...]
A GPU is used if one is available. `make benchmark` first installs the baselines' libraries.
"""

import subprocess
import sys

from sarsynth.workers.supervisor import get_worker_environment

GROUPS = ["filters", "metrics", "compact", "influence", "service", "sd", "sd_training"]


def main(groups: list[str]) -> None:
    """Run `groups`, or all groups if it is empty, and exit with the highest exit code."""
    if unknown_groups := sorted(set(groups) - set(GROUPS)):
        sys.exit(f"unknown GROUP {', '.join(unknown_groups)}; expected one of {', '.join(GROUPS)}")
    exit_codes = []
    for group in groups or GROUPS:
        # One process per group isolates memory. The baselines also get the workers' environment.
        command = [sys.executable, "-m", f"{__package__}.{group}"]
        exit_codes.append(subprocess.run(command, env=get_worker_environment()).returncode)
    sys.exit(max(exit_codes))


if __name__ == "__main__":
    main(sys.argv[1:])
