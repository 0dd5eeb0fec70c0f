"""Scripts that use the embedded service."""

import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.servers import build_environment

EXAMPLES = Path(__file__).parents[2] / "examples"

UNCLOSED_CLIENT_SCRIPT = """
import asyncio, logging, signal, sys
from concurrent.futures import ThreadPoolExecutor
import psutil
from sarsynth import Client

def get_handlers():
    return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]

async def create_client():  # A notebook runs each cell inside an event loop.
    return Client(preload_queue=None)

handlers = get_handlers()
with ThreadPoolExecutor() as pool:
    client = pool.submit(asyncio.run, create_client()).result()
    dataset = client.upload_dataset(sys.argv[1])
    jobs = [client.submit_job("slicing", dataset_id=dataset, size=64, step=64) for _ in range(3)]
    results = list(pool.map(lambda job: client.wait_for_job(job.id).result, reversed(jobs)))
sliced = client.get_dataset(results[0])
assert sliced.name == f"{dataset.name}-sliced-3" and sliced[0].image.shape == (64, 64)
assert get_handlers() == handlers and not logging.root.handlers and "torch" not in sys.modules
print(*(child.pid for child in psutil.Process().children()))
"""


def run_python(home, *arguments):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=build_environment(home), capture_output=True, text=True)
    assert process.returncode == 0 and "Traceback" not in process.stderr, process.stderr
    return process.stdout


def test_dataloader_example_prints_its_batches(tmp_path):
    stdout = run_python(tmp_path, EXAMPLES / "dataloader.py")
    assert stdout == "images (2, 1, 128, 128), first boxes (1, 4, 2)\n" * 2


def test_client_runs_concurrent_jobs_from_threads_and_stops_its_workers_at_exit(tmp_path, toy_data):
    (worker_id,) = run_python(tmp_path, "-c", UNCLOSED_CLIENT_SCRIPT, toy_data).split()
    assert not psutil.pid_exists(int(worker_id))


def test_imports_defer_the_client_and_the_server_libraries(tmp_path):
    assert "numpy" not in run_python(tmp_path, "-c", "import sarsynth, sys; print(*sys.modules)")
    code = "from sarsynth import Client; import sys; print(*sys.modules)"
    modules = run_python(tmp_path, "-c", code).split()
    assert not {"torch", "fastapi", "sqlalchemy"} & set(modules)
