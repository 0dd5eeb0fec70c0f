"""Starts real servers on loopback: Postgres, Redis, S3 and `sarsynth serve`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
import redis

from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store

SARSYNTH = [sys.executable, "-m", "sarsynth.cli"]
S3_BUCKET = "test-bucket"
_DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
_CONNECTION_ERRORS = (psycopg.OperationalError, redis.ConnectionError, httpx.TransportError)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=90, ignored_errors=()):
    """Poll `condition` and return its first truthy value. Raises `TimeoutError`."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except ignored_errors:
            pass
        time.sleep(0.05)
    raise TimeoutError(f"the condition was not met within {timeout_seconds} s")


def build_environment(home, **settings):
    """Return this process's environment with `home` and `settings` as its only settings."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("SARSYNTH_")
    }
    return inherited | {
        f"SARSYNTH_{name.upper()}": str(value) for name, value in {"home": home, **settings}.items()
    }


@contextmanager
def run_process(command, **options):
    """Yield a `Popen`, and terminate it when the block ends."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def find_executable(name):
    """Return the path of program `name`. If it is missing, skip the test, or fail it in CI."""
    debian_directories = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    if path := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debian_directories])):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not installed")
    return pytest.skip(f"{name} is not installed")


class Server:
    """A context manager that starts `command` and waits until `is_ready()` is true."""

    def __init__(self, command, is_ready, **options):
        self._command = command
        self._is_ready = is_ready
        self._options = options

    def __enter__(self):
        self.process = subprocess.Popen(self._command, **self._options)
        try:
            wait_until(self._is_ready, ignored_errors=_CONNECTION_ERRORS)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def restart(self, signal, downtime_seconds=0):
        self.process.send_signal(signal)
        self.process.wait()
        time.sleep(downtime_seconds)
        self.__enter__()


class Postgres(Server):
    """A server for the initialized cluster in `directory`/data, with fsync off."""

    def __init__(self, directory, **options):
        self.port = find_free_port()
        self._url = f"postgresql://test@127.0.0.1:{self.port}"
        command = [
            find_executable("postgres"),
            "-D",
            "data",
            "-p",
            str(self.port),
            "-h",
            "127.0.0.1",
        ]
        super().__init__(
            [*command, "-k", directory, "-F"], lambda: self.execute("SELECT"), **options
        )

    def execute(self, statement):
        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            return connection.execute(statement)

    def create_database(self, name):
        """Create an empty database, and return its URL."""
        self.execute(f"CREATE DATABASE {name}")
        return f"{self._url}/{name}"


@contextmanager
def start_postgres():
    """Yield a running `Postgres` in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory, **_DISCARD_OUTPUT}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(directory, "nobody")
            options["user"] = "nobody"
        arguments = ["-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([find_executable("initdb"), *arguments], check=True, **options)
        with Postgres(directory, **options) as server:
            yield server


def create_redis_server():
    """Return an unstarted `Server` with a `url`. It has no persistence, so a restart empties it."""
    port = find_free_port()
    command = [
        find_executable("redis-server"),
        "--port",
        str(port),
        "--bind",
        "127.0.0.1",
        "--save",
        "",
    ]
    server = Server(command, redis.Redis("127.0.0.1", port).ping, **_DISCARD_OUTPUT)
    server.url = f"redis://127.0.0.1:{port}/0"
    return server


def create_tls_redis_server(directory, subject_name="IP:127.0.0.1"):
    """Return a TLS-only `Server`. Its `certificate_path` is self-signed, for `subject_name`."""
    port = find_free_port()
    certificate_path = directory / "cert.pem"
    key_path = directory / "key.pem"
    request = [find_executable("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes"]
    request += ["-subj", "/CN=test", "-addext", f"subjectAltName={subject_name}"]
    subprocess.run(
        [*request, "-out", certificate_path, "-keyout", key_path], check=True, **_DISCARD_OUTPUT
    )
    command = [find_executable("redis-server"), "--port", "0", "--bind", "127.0.0.1", "--save", ""]
    command += ["--tls-port", str(port), "--tls-auth-clients", "no"]
    command += ["--tls-cert-file", certificate_path, "--tls-key-file", key_path]
    client = redis.Redis("127.0.0.1", port, ssl=True, ssl_cert_reqs="none")
    server = Server(command, client.ping, **_DISCARD_OUTPUT)
    server.url = f"rediss://127.0.0.1:{port}/0"
    server.certificate_path = certificate_path
    return server


@contextmanager
def start_s3_server():
    """Run moto with the bucket `S3_BUCKET`, and yield a client's environment variables."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with Server(
        command,
        lambda: httpx.put(f"{url}/{S3_BUCKET}", trust_env=False).is_success,
        **_DISCARD_OUTPUT,
    ):
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def mount_tmpfs(directory, size_mib):
    """Mount a file system of `size_mib` MiB, or skip the test if the user may not mount one."""
    directory.mkdir()
    command = [
        find_executable("mount"),
        "-t",
        "tmpfs",
        "-o",
        f"size={size_mib}m",
        "tmpfs",
        directory,
    ]
    if subprocess.run(command, check=False, **_DISCARD_OUTPUT).returncode != 0:
        pytest.skip("mounting a tmpfs requires CAP_SYS_ADMIN")
    try:
        yield directory
    finally:
        subprocess.run([find_executable("umount"), "--lazy", directory], check=True)


@contextmanager
def open_pipe_to_file(file):
    """Yield a pipe whose content a separate process writes to `file`."""
    with (
        file.open("wb") as target,
        subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=target) as cat,
    ):
        yield cat.stdin


class Service(httpx.Client):
    """An HTTP client of one `sarsynth serve`. A job is identified by its URL path."""

    def __init__(self, port, key=None):
        url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}"} if key else None
        super().__init__(base_url=url, headers=headers, timeout=200, trust_env=False)

    def is_up(self):
        return self.get("/healthz").is_success

    def create_key(self, owner):
        """Create an API key in the service's database, and return its secret."""
        store = Store(self.settings)
        try:
            return store.api_keys.create(owner)[1]
        finally:
            store.database.engine.dispose()

    def run_job(self, path, **body):
        """Submit a job, assert that it succeeds, and return its result."""
        response = self.post(path, json=body, headers={"Prefer": "wait=180"})
        assert response.status_code == 200, response.text
        assert response.json()["status"] == "succeeded", response.text
        return response.json()["result"]

    def submit_job(self, path, **body):
        """Submit a job without waiting, and return its URL path."""
        response = self.post(path, json=body)
        assert response.status_code == 202, response.text
        return response.headers["Location"]

    def wait_for_job(self, job):
        """Return the job once it has ended, or after 180 s."""
        return self.get(job, headers={"Prefer": "wait=180"}).json()

    def upload(self, content, path="/v1/datasets", **form):
        """Upload the zip `content`, and return the new resource's id."""
        response = self.post(path, files={"file": ("upload.zip", content)}, data=form)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def find_worker(self, queue):
        """Return the `psutil.Process` of the worker of `queue`."""
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if queue in child.cmdline())


@contextmanager
def start_service(home, *flags, **settings):
    """Run `sarsynth serve`, and yield a `Service` with `process`, `home` and `settings`."""
    port = find_free_port()
    command = [*SARSYNTH, "serve", "--port", str(port), *flags]
    with (
        Service(port) as service,
        Server(command, service.is_up, env=build_environment(home, **settings)) as server,
    ):
        service.process = server.process
        service.home = home
        service.settings = Settings(home=home, **settings)
        yield service
