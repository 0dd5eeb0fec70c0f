"""The watchdog's two timeouts, each case in a process of its own."""

import subprocess
import sys
from contextlib import ExitStack

from tests.support.servers import run_process

PROGRAM = """
import os, subprocess, sys, threading, time
from sarsynth.core.settings import Settings
from sarsynth.workers.watchdog import Watchdog, record_progress

def use_cpu(seconds, duty_cycle=0.1):
    for _ in range(round(seconds * 10)):
        end = time.thread_time() + 0.1 * duty_cycle
        while time.thread_time() < end:
            pass
        time.sleep(0.1 * (1 - duty_cycle))

def run_subprocess(seconds):
    source = f"import time\\nfor _ in range({seconds * 10}): sum(range(10**6)); time.sleep(0.1)"
    subprocess.run([sys.executable, "-c", source], check=True)

def report_progress(seconds):
    for _ in range(seconds * 2):
        record_progress()
        time.sleep(0.5)

threading.Thread(target=use_cpu, args=(600,), name="lease", daemon=True).start()
settings = Settings(idle_timeout_seconds=3, progress_timeout_seconds=int(sys.argv[2]))
watchdog = Watchdog(settings, os.pipe()[1])
watchdog.start()
exec(sys.argv[1])
"""
IN_JOB = "with watchdog.monitor_job(): "
# By name: the code, progress_timeout_seconds, and the setting that the log is expected to name.
CASES = {
    "blocked": (IN_JOB + "time.sleep(30)", 600, "SARSYNTH_IDLE_TIMEOUT_SECONDS"),
    "infinite_loop": (IN_JOB + "use_cpu(30)", 4, "SARSYNTH_PROGRESS_TIMEOUT_SECONDS"),
    "slow_step": (IN_JOB + "use_cpu(7)", 600, None),
    "slow_subprocess": (IN_JOB + "run_subprocess(7)", 600, None),
    "reporting": (IN_JOB + "report_progress(7)", 3, None),
    "between_jobs": (IN_JOB + "pass\ntime.sleep(7)", 3, None),
}


def test_watchdog_terminates_only_processes_whose_job_stalls(subtests):
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(
                run_process(
                    [sys.executable, "-c", PROGRAM, code, str(timeout)],
                    stderr=subprocess.PIPE,
                    text=True,
                )
            )
            for name, (code, timeout, _) in CASES.items()
        }
        for name, (_, _, expected_setting) in CASES.items():
            with subtests.test(name):
                log = processes[name].communicate()[1]
                assert processes[name].returncode == (1 if expected_setting else 0), log
                assert expected_setting is None or expected_setting in log
