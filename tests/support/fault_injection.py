"""A distributed deployment on loopback, with methods that inject faults into it.

The API and each worker have their own home directory, as on separate machines.
"""

import hashlib
import resource
import signal
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil

from tests.support.factories import read_zip, zip_directory
from tests.support.servers import (
    S3_BUCKET,
    SARSYNTH,
    Server,
    Service,
    build_environment,
    create_redis_server,
    find_free_port,
    open_pipe_to_file,
    start_postgres,
    start_s3_server,
    wait_until,
)

LEASE_SECONDS = 3
# A job that fails under a resource limit must have one of these in its error.
EXPECTED_ERROR_FRAGMENTS = ("disk is full", "ran out of memory", "its worker died")

_JOB_TIMEOUT_SECONDS = 240
_MAX_FAILURES_PER_JOB = 5
_RESOURCE_LIMIT_SECONDS = 2
# Three worker processes in total: one for each request of `build_job_requests`.
_SUPERVISOR_FLAGS = ((), ("--queue", "long"))


class FaultInjectionCluster:
    """Postgres, Redis, S3, an API and workers, which `stack` stops. A job is its URL path."""

    def __init__(self, root, stack):
        self.root = root
        self._log_path = root / "workers.log"
        self._checked_dataset_ids = set()
        self._postgres = stack.enter_context(start_postgres())
        self._redis = stack.enter_context(create_redis_server())
        self._s3_environment = stack.enter_context(start_s3_server())
        self._settings = {
            "database_url": self._postgres.create_database("cluster"),
            "broker_url": self._redis.url,
            "storage_url": f"s3://{S3_BUCKET}/files",
            "lease_seconds": LEASE_SECONDS,
            "checkpoint_seconds": 0.3,
        }
        port = find_free_port()
        self.api = stack.enter_context(Service(port))
        serve_arguments = ["serve", "--no-worker", "--port", str(port)]
        self._api_server = stack.enter_context(
            self._create_server("api", serve_arguments, self.api.is_up)
        )
        # A pipe, because RLIMIT_FSIZE would also apply to a log file.
        log_pipe = stack.enter_context(open_pipe_to_file(self._log_path))
        self._supervisors = [
            stack.enter_context(
                self._create_server(
                    f"worker-{index}", ["worker", *flags], lambda: True, stderr=log_pipe
                )
            )
            for index, flags in enumerate(_SUPERVISOR_FLAGS)
        ]

    def list_workers(self):
        supervisors = [psutil.Process(server.process.pid) for server in self._supervisors]
        return [worker for supervisor in supervisors for worker in supervisor.children()]

    def send_request(self, method, path, **options):
        """Send a request, and retry it with the same Idempotency-Key during an outage."""
        headers = {"Idempotency-Key": uuid.uuid4().hex}

        def try_request():
            response = self.api.request(method, path, headers=headers, **options)
            return response if response.status_code != 503 else None

        return wait_until(try_request, ignored_errors=httpx.TransportError).raise_for_status()

    def submit_job(self, path, body):
        return self.send_request("POST", path, json=body).headers["Location"]

    def get_job(self, job):
        return self.send_request("GET", job).json()

    def finish_job(self, job):
        """Retry `job` until it succeeds. Return its output's digest and its failures' errors."""
        errors = []
        while True:
            state = wait_until(lambda: self._poll_ended_job(job), _JOB_TIMEOUT_SECONDS)
            if state["status"] != "failed":
                return self._compute_output_digest(state["result"]), errors
            errors.append(state["error"])
            assert len(errors) < _MAX_FAILURES_PER_JOB, errors
            self.send_request("POST", f"{job}/retry")

    def has_split_batch(self, job):
        """Return whether `job` split a batch when out of memory, which changes its rounding."""
        return f"job {job.rpartition('/')[2]}: out of memory" in self._log_path.read_text()

    def count_outputs(self):
        """Return the number of datasets and models."""
        return len(self._list_items("datasets")) + len(self._list_items("models"))

    def kill_workers(self):
        self._apply_to_workers(psutil.Process.kill)

    def pause_workers(self):
        """Suspend the workers until their leases have expired."""
        self._apply_to_workers(psutil.Process.suspend)
        time.sleep(1.7 * LEASE_SECONDS)
        self._apply_to_workers(psutil.Process.resume)

    def restart_api(self):
        self._api_server.restart(signal.SIGKILL)

    def empty_redis(self):
        self._redis.restart(signal.SIGKILL)

    def restart_postgres(self):
        self._postgres.restart(signal.SIGQUIT, downtime_seconds=1.5)

    def fill_disks(self):
        """Make the workers' file writes fail for a time."""
        with self._limit_resource(resource.RLIMIT_FSIZE, lambda _: 100):
            time.sleep(_RESOURCE_LIMIT_SECONDS)

    def exhaust_memory(self):
        with self.limit_memory(headroom_bytes=0):
            time.sleep(_RESOURCE_LIMIT_SECONDS)

    def limit_memory(self, headroom_bytes):
        """Return a context manager in which each worker can grow by only `headroom_bytes`."""
        return self._limit_resource(
            resource.RLIMIT_AS, lambda worker: worker.memory_info().vms + headroom_bytes
        )

    @contextmanager
    def _limit_resource(self, resource_id, compute_limit):
        unlimited = resource.RLIM_INFINITY
        self._apply_to_workers(
            lambda worker: worker.rlimit(resource_id, (compute_limit(worker), unlimited))
        )
        try:
            yield
        finally:
            self._apply_to_workers(
                lambda worker: worker.rlimit(resource_id, (unlimited, unlimited))
            )

    def _apply_to_workers(self, action):
        for worker in self.list_workers():
            with suppress(psutil.NoSuchProcess):
                action(worker)

    def _create_server(self, home_name, arguments, is_ready, **options):
        environment = build_environment(self.root / home_name, **self._settings)
        environment |= self._s3_environment | {"OMP_NUM_THREADS": "1"}
        return Server([*SARSYNTH, *arguments], is_ready, env=environment, **options)

    def _poll_ended_job(self, job):
        self._check_datasets_complete()
        state = self.get_job(job)
        if state["ended_at"] is None:
            time.sleep(0.2)
            return None
        return state

    def _check_datasets_complete(self):
        for dataset in self._list_items("datasets"):
            if dataset["id"] not in self._checked_dataset_ids:
                files = self._export_files("datasets", dataset["id"])
                image_count = sum(name.endswith(".png") for name in files)
                assert image_count == dataset["samples"], "a partial dataset is visible"
                self._checked_dataset_ids.add(dataset["id"])

    def _compute_output_digest(self, result):
        if "model_id" in result:
            content = self._export_files("models", result["model_id"])["weights.safetensors"]
        else:
            files = self._export_files("datasets", result["dataset_id"])
            content = repr(sorted(files.items())).encode()
        return hashlib.sha256(content).hexdigest()

    def _list_items(self, collection):
        return self.send_request("GET", f"/v1/{collection}?limit=1000").json()["items"]

    def _export_files(self, collection, resource_id):
        return read_zip(self.send_request("GET", f"/v1/{collection}/{resource_id}/export").content)


RESOURCE_FAULTS = [FaultInjectionCluster.fill_disks, FaultInjectionCluster.exhaust_memory]
FAULTS = [
    FaultInjectionCluster.kill_workers,
    FaultInjectionCluster.pause_workers,
    FaultInjectionCluster.restart_api,
    FaultInjectionCluster.empty_redis,
    FaultInjectionCluster.restart_postgres,
    *RESOURCE_FAULTS,
]


@contextmanager
def start_cluster(root):
    """Yield a running `FaultInjectionCluster` whose home directories are under `root`."""
    with ExitStack() as stack:
        yield FaultInjectionCluster(root, stack)


def upload_job_inputs(cluster, model_directory, dataset_directory):
    """Upload the generator as `toy`, and the dataset. Return the dataset's id."""
    cluster.api.upload(zip_directory(model_directory), "/v1/models", name="toy")
    return cluster.api.upload(zip_directory(dataset_directory))


def build_job_requests(dataset_id):
    """Return (path, body) of a generation, a training with a new name, and an augmentation."""
    box = {"cx": 40, "cy": 44, "w": 30, "h": 12, "label": "ship"}
    generation = {"boxes": [box], "width": 96, "height": 64, "count": 8, "steps": 6, "seed": 1}
    training = {"kind": "detector", "steps": 50, "name": uuid.uuid4().hex}
    augmentation = {"model": "toy", "count": 4, "steps": ["clarity", "hsgagm"], "clarity_drop": 0.3}
    dataset_options = {"dataset_id": dataset_id, "resume": False}
    return [
        ("/v1/generations", {"model": "toy"} | generation),
        ("/v1/trainings", dataset_options | training),
        ("/v1/augmentations", dataset_options | augmentation),
    ]
