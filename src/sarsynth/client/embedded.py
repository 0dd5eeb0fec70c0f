"""The service that runs inside the client's process when there is no URL.

The server's libraries are imported inside the functions, so a remote client never loads them.
"""

import os
import socket
import threading
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from pydantic import ValidationError

from sarsynth.client.errors import ClientError
from sarsynth.core.errors import InputError
from sarsynth.workers.supervisor import SHUTDOWN_TIMEOUT_SECONDS, Supervisor

if TYPE_CHECKING:
    from sarsynth.core.settings import Settings

_POLL_INTERVAL_SECONDS = 0.05


def load_settings() -> Settings:
    """Read the SARSYNTH_* variables. Raises `ClientError` that names the first invalid one."""
    from sarsynth.core.settings import Settings

    try:
        return Settings()
    except ValidationError as error:
        first_error = error.errors()[0]
        variable = f"SARSYNTH_{str(first_error['loc'][0]).upper()}"
        raise ClientError(f"{variable}: {first_error['msg']}") from None


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket. Port 0 selects an unused port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class EmbeddedService:
    """The API in a thread, on a loopback port, and worker processes for the jobs given to it.

    It installs no signal handler and configures no logging, and any thread may start or close it.
    """

    def __init__(self, preload_queue: str | None) -> None:
        """Start the API. The worker of `preload_queue` imports PyTorch in the meantime."""
        settings = load_settings().with_private_broker()
        self._process_id = os.getpid()
        self._is_closed = threading.Event()
        self._pending_job_ids: dict[str, SimpleQueue[str | None]] = {}  # by queue
        self._lock = threading.Lock()
        with ExitStack() as stack:
            listener = stack.enter_context(create_listener("127.0.0.1", 0))
            self._supervisor = stack.enter_context(Supervisor("WARNING", settings, embedded=True))
            if preload_queue is not None:
                self._supervisor.ensure_worker(preload_queue)
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._start_api(settings, listener, stack)
            self._cleanup = stack.pop_all()

    def schedule_job(self, queue: str, job_id: str) -> None:
        """Run the job once those that were scheduled on its queue before it have ended."""
        with self._lock:
            if queue not in self._pending_job_ids:
                self._pending_job_ids[queue] = SimpleQueue()
                threading.Thread(target=self._dispatch_jobs, args=(queue,), daemon=True).start()
        self._pending_job_ids[queue].put(job_id)

    def close(self) -> None:
        """Stop the API and the workers. An unfinished job stays queued, with its checkpoint."""
        if os.getpid() != self._process_id:  # A forked process does not own the workers.
            return
        self._is_closed.set()
        for job_ids in self._pending_job_ids.values():
            job_ids.put(None)
        self._cleanup.close()

    def _start_api(self, settings: Settings, listener: socket.socket, stack: ExitStack) -> None:
        import uvicorn

        from sarsynth.api.app import create_app

        try:
            app = create_app(settings)
        except InputError as error:
            raise ClientError(str(error)) from None
        self._database = app.state.store.database
        stack.callback(self._database.engine.dispose)
        config = uvicorn.Config(
            app, log_config=None, log_level="warning", timeout_graceful_shutdown=2
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()

        def stop_server() -> None:
            server.should_exit = True
            # The garbage collector can close the service from any thread.
            if thread is not threading.current_thread():
                thread.join(SHUTDOWN_TIMEOUT_SECONDS)

        stack.callback(stop_server)

    def _dispatch_jobs(self, queue: str) -> None:
        """An embedded worker runs only its latest assignment, so each must end before the next."""
        previous_id = None
        for job_id in iter(self._pending_job_ids[queue].get, None):
            while previous_id not in (None, job_id) and self._is_job_active(previous_id):
                self._is_closed.wait(_POLL_INTERVAL_SECONDS)
            if self._is_closed.is_set():
                return
            self._supervisor.assign_job(queue, job_id)
            previous_id = job_id

    def _is_job_active(self, job_id: str) -> bool:
        from sarsynth.core.storage.database import TRANSIENT_ERRORS
        from sarsynth.core.storage.jobs import is_job_active

        if self._is_closed.is_set():
            return False
        with suppress(*TRANSIENT_ERRORS):
            return is_job_active(self._database, job_id)
        return True
