"""CUDA graph capture, which launches a sampling step's hundreds of small kernels as one."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

_MAX_GRAPH_COUNT = 16  # per wrapped function
_WARMUP_CALL_COUNT = 2

_InputSignature = tuple[tuple[torch.Size, torch.dtype], ...]

# The device of each graph that is in use. A memory pool ends with the last graph that shares it.
_live_graphs: WeakKeyDictionary[torch.cuda.CUDAGraph, torch.device] = WeakKeyDictionary()


class _CapturedGraph(NamedTuple):
    """A graph, and the tensors that every replay reads and overwrites."""

    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor]
    static_output: Tensor


def wrap_in_cuda_graph(
    function: Callable[..., Tensor], device: torch.device
) -> Callable[..., Tensor]:
    """Return a callable that computes `function` by replaying a CUDA graph.

    One graph is captured for each of the first 16 combinations of input shapes and dtypes. Further
    combinations call `function` itself, since replacing graphs costs more than they save. All
    graphs of a device share one memory pool, so only one may run at a time.

    `function` must take only positional tensors and must not synchronize with the GPU. If `device`
    is not a CUDA device, `function` is returned unchanged.
    """
    if device.type != "cuda":
        return function
    graphs: dict[_InputSignature, _CapturedGraph] = {}

    def replay_graph(*inputs: Tensor) -> Tensor:
        signature = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        with torch.cuda.device(device):
            if signature not in graphs:
                if len(graphs) == _MAX_GRAPH_COUNT:
                    return function(*map(_convert_memory_format, inputs))
                graphs[signature] = _capture_graph(function, signature, device)
            captured = graphs[signature]
            for static_input, tensor in zip(captured.static_inputs, inputs, strict=True):
                static_input.copy_(tensor)
            captured.graph.replay()
            # The next replay of any graph in the pool may overwrite `static_output`.
            return captured.static_output.clone()

    return replay_graph


def _capture_graph(
    function: Callable[..., Tensor], signature: _InputSignature, device: torch.device
) -> _CapturedGraph:
    static_inputs = [
        _convert_memory_format(torch.zeros(shape, dtype=dtype, device=device))
        for shape, dtype in signature
    ]
    graph = torch.cuda.CUDAGraph()
    # Lazy initialization must finish before the capture, on a stream other than the default.
    stream = _get_capture_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        for _ in range(_WARMUP_CALL_COUNT):
            function(*static_inputs)
    torch.cuda.current_stream(device).wait_stream(stream)
    pool_owner = next((other for other, owner in _live_graphs.items() if owner == device), None)
    pool = None if pool_owner is None else pool_owner.pool()
    with torch.cuda.graph(graph, pool=pool, stream=stream):
        static_output = function(*static_inputs)
    _live_graphs[graph] = device
    return _CapturedGraph(graph, static_inputs, static_output)


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for all captures, because a pool reuses memory only within a stream."""
    return torch.cuda.Stream(device)


def _convert_memory_format(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
