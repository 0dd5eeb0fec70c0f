"""Data-parallel training on the devices of one machine, with one process per device.

The job's process is rank 0. Every other rank is a subprocess that runs this module on a pickled
copy of the trainer. All ranks sample the same batch, compute gradients on their own indices of
it, sum the gradients, and apply the same optimizer step.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from sarsynth.core.errors import ModelError

_TRAINER_FILE = "trainer.pickle"
_RENDEZVOUS_FILE = "rendezvous"
_READY_FILE_TEMPLATE = "ready-{rank}"
_READY_POLL_INTERVAL_SECONDS = 0.05
# The other ranks block in an all-reduce while rank 0 writes a checkpoint.
_COLLECTIVE_TIMEOUT = timedelta(minutes=30)
_LOOPBACK_INTERFACE_INDEX = 1


@dataclass(frozen=True)
class DistributedGroup:
    """This process's rank among `world_size` processes. The default is a single process."""

    rank: int = 0
    world_size: int = 1

    def get_local_indices(self, batch_size: int) -> range:
        """Return the indices of a batch that this rank processes. The range can be empty."""
        start = batch_size * self.rank // self.world_size
        stop = batch_size * (self.rank + 1) // self.world_size
        return range(start, stop)

    def all_reduce_gradients(
        self, network: torch.nn.Module, loss: torch.Tensor, elapsed_seconds: float
    ) -> tuple[torch.Tensor, float]:
        """Sum the gradients of `network` over all ranks.

        Returns the sum of `loss`, and rank 0's `elapsed_seconds`, so that all ranks follow one
        schedule and stop at the same step. Raises `ModelError` if another rank has exited.
        """
        if self.world_size == 1:
            return loss, elapsed_seconds
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        try:
            for parameter in parameters:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = gradient.contiguous()
                distributed.all_reduce(parameter.grad)
            scalars = torch.stack([loss, loss.new_tensor(elapsed_seconds if self.rank == 0 else 0)])
            distributed.all_reduce(scalars)
            total_loss, elapsed_seconds = scalars[0], scalars[1].item()
        except RuntimeError as error:
            raise ModelError(
                f"the gradient all-reduce failed on rank {self.rank} of {self.world_size}; "
                f"see the worker's log for the process that stopped: {error}"
            ) from error
        return total_loss, elapsed_seconds


@contextmanager
def launch_process_group(
    trainer: object, devices: Sequence[str], work_directory: Path
) -> Iterator[DistributedGroup]:
    """Start a subprocess for each of `devices[1:]`, and yield the group of rank 0.

    `trainer` is a picklable `Trainer` on `devices[0]`. The caller must iterate over
    `trainer.run(group)`, as each subprocess does with its copy. With fewer than two devices, no
    subprocess starts. Raises `ModelError` if a subprocess exits before it has loaded the trainer.
    """
    if len(devices) < 2:
        yield DistributedGroup()
        return
    with (
        tempfile.TemporaryDirectory(dir=work_directory) as directory_name,
        ExitStack() as process_stack,
    ):
        directory = Path(directory_name)
        torch.save(trainer, directory / _TRAINER_FILE)
        processes = {}
        for rank in range(1, len(devices)):
            command = [sys.executable, "-P", "-m", __name__, directory_name, str(rank), *devices]
            process = subprocess.Popen(command, stdin=subprocess.PIPE)
            processes[rank] = process_stack.enter_context(process)
        for rank, process in processes.items():
            _wait_until_ready(process, directory, rank, devices[rank])
        with _join_process_group(directory, 0, devices) as group:
            try:
                yield group
            finally:
                # Closing stdin stops the subprocesses, which would otherwise see a broken group.
                process_stack.close()


def _wait_until_ready(
    process: subprocess.Popen[bytes], directory: Path, rank: int, device_name: str
) -> None:
    """Detect a failed start at once. The rendezvous would block until `_COLLECTIVE_TIMEOUT`."""
    while not (directory / _READY_FILE_TEMPLATE.format(rank=rank)).exists():
        if process.poll() is not None:
            raise ModelError(
                f"the training process for device {device_name} could not start "
                f"(exit code {process.returncode}); see the worker's log"
            )
        time.sleep(_READY_POLL_INTERVAL_SECONDS)


@contextmanager
def _join_process_group(
    directory: Path, rank: int, devices: Sequence[str]
) -> Iterator[DistributedGroup]:
    device = torch.device(devices[rank])
    world_size = len(devices)
    thread_count = torch.get_num_threads()
    with ExitStack() as stack:
        # The default interface and a TCP rendezvous would both listen on external addresses.
        loopback = socket.if_indextoname(_LOOPBACK_INTERFACE_INDEX)
        stack.enter_context(_set_environment_variable("GLOO_SOCKET_IFNAME", loopback))
        stack.enter_context(_set_environment_variable("NCCL_SOCKET_IFNAME", loopback))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        distributed.init_process_group(
            backend="gloo" if device.type == "cpu" else "nccl",
            init_method=(directory / _RENDEZVOUS_FILE).absolute().as_uri(),
            timeout=_COLLECTIVE_TIMEOUT,
            world_size=world_size,
            rank=rank,
        )
        stack.callback(distributed.destroy_process_group)
        torch.set_num_threads(max(thread_count // world_size, 1))
        stack.callback(torch.set_num_threads, thread_count)
        yield DistributedGroup(rank, world_size)


@contextmanager
def _set_environment_variable(name: str, value: str) -> Iterator[None]:
    previous_value = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous_value is None:
            del os.environ[name]
        else:
            os.environ[name] = previous_value


def _exit_when_stdin_closes() -> None:
    """Rank 0 holds the other end of stdin, so end of file means that it has finished or died."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _run_rank(directory: Path, rank: int, devices: Sequence[str]) -> None:
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    trainer = torch.load(
        directory / _TRAINER_FILE, map_location={devices[0]: devices[rank]}, weights_only=False
    )
    (directory / _READY_FILE_TEMPLATE.format(rank=rank)).touch()
    with _join_process_group(directory, rank, devices) as group:
        for _ in trainer.run(group):
            pass


if __name__ == "__main__":
    _run_rank(directory=Path(sys.argv[1]), rank=int(sys.argv[2]), devices=sys.argv[3:])
