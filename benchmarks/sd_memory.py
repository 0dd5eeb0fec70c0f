"""Peak memory of fine-tuning Stable Diffusion 1.5 at 512², beside the trainer's estimate.

Usage: python -m benchmarks.sd_memory [bf16] [fp32]
On a GPU, it reads the allocator's peaks with random weights, then trains both stages within the
memory of an 8 GB card. Without one, it counts the bytes of fake tensors, which omits the
allocator's overhead and the kernels' scratch memory. fp32 is what a GPU without bf16 runs.
"""

import gc
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.speed.full_size import (
    BOXES,
    GENERATOR_CONFIG,
    build_full_size_components,
    build_stage,
    build_training_config,
)
from benchmarks.speed.timing import DEVICE, ON_GPU
from sarsynth.core.diffusion import sd_trainer
from sarsynth.core.diffusion.models.base import Stage
from sarsynth.core.diffusion.models.sd_memory import MemoryEstimator, StagePlan
from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.diffusion.speckle import SpeckleStatisticsTable
from sarsynth.core.errors import InputError
from sarsynth.core.training import device
from sarsynth.core.training.distributed import DistributedGroup

GIB = 2**30  # bytes
SMALL_CARD_BYTES = 7.2 * GIB  # free on an 8 GB card, after the CUDA context and a desktop
# Stage, plan and batch size.
ROWS: list[tuple[Stage, StagePlan, int]] = [
    ("boxes", StagePlan("lora", gradient_checkpointing=True), 1),
    ("boxes", StagePlan("lora", gradient_checkpointing=False), 2),
    ("boxes", StagePlan("full", gradient_checkpointing=True), 1),
    ("boxes", StagePlan("full", gradient_checkpointing=False), 2),
    ("scenes", StagePlan("lora", gradient_checkpointing=True), 1),
    ("scenes", StagePlan("lora", gradient_checkpointing=False), 2),
    ("scenes", StagePlan("full", gradient_checkpointing=True), 1),
    ("scenes", StagePlan("full", gradient_checkpointing=False), 1),
]


class PeakCounter(TorchDispatchMode):
    """Counts the peak bytes of the storages that operations allocate while it is active."""

    def __init__(self) -> None:
        super().__init__()
        self.peak_bytes = 0
        self._live_bytes = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        inputs = {id(storage) for storage in self._list_storages((args, kwargs))}
        for storage in self._list_storages(result):
            if id(storage) not in inputs:
                self._add_bytes(storage.nbytes())
                weakref.finalize(storage, self._add_bytes, -storage.nbytes())
        return result

    def _add_bytes(self, byte_count: int) -> None:
        self._live_bytes += byte_count
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    @staticmethod
    def _list_storages(values: Any) -> set[torch.UntypedStorage]:
        tensors = [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
        return {tensor.untyped_storage() for tensor in tensors}


@contextmanager
def use_fake_tensors() -> Iterator[None]:
    """Allocate nothing, and replace the steps that read a tensor's values."""
    with (
        patch.object(StableDiffusion, "encode", StableDiffusion.encode_uncached),
        patch.object(StableDiffusion, "_embed_text", lambda *_: torch.zeros(1, 77, 768)),
        patch.object(sd_trainer.StableDiffusionTrainer, "_read_losses"),
        # All fake tensors are on one device, and `Module.to` cannot swap them.
        patch.object(torch.nn.Module, "_apply", lambda module, *_, **__: module),
        FakeTensorMode(allow_non_fake_inputs=True),
    ):
        yield


def build_model() -> StableDiffusion:
    """Return the model as a checkpoint loads: on the CPU, and without a ControlNet."""
    components = build_full_size_components()
    del components["controlnet"]
    model = StableDiffusion(GENERATOR_CONFIG, components).cpu()
    reset_peak_memory()
    return model


def reset_peak_memory() -> None:
    """Free what earlier rows left on the GPU, and restart its peak counters."""
    gc.collect()
    if ON_GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def generate_preview(trainer: sd_trainer.StableDiffusionTrainer) -> None:
    """Generate one slice, as a training does between its steps."""
    table = SpeckleStatisticsTable.from_slices(trainer.stages[0].slices, GENERATOR_CONFIG.tags)
    DiffusionPipeline(trainer.model, table).generate(SliceRequest(512, 512, BOXES), 0, 2, 2.5)


def measure_row(stage: Stage, plan: StagePlan, batch_size: int, has_bfloat16: bool) -> str:
    """Return a Markdown row: the estimate, then the peaks of the steps and of a preview in GiB."""
    model = build_model()
    estimate = MemoryEstimator(model, has_bfloat16).estimate_bytes(stage, plan, batch_size)
    with patch.object(MemoryEstimator, "plan_stage", return_value=plan):
        trainer = sd_trainer.StableDiffusionTrainer(
            model, [build_stage(stage, batch_size)], build_training_config(plan.method), DEVICE
        )
    steps = trainer.run(DistributedGroup())
    next(steps)  # allocates the optimizer's state
    if ON_GPU:
        next(steps)
        step_bytes = torch.cuda.max_memory_allocated()
        generate_preview(trainer)
        peaks = [step_bytes, torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()]
    else:
        model.zero_grad()
        parameters = set(model.parameters()) - set(model.text_encoder.parameters())
        # A trained parameter also has AdamW's two moments.
        resident_bytes = sum(p.nbytes * (3 if p.requires_grad else 1) for p in parameters)
        with PeakCounter() as counter:
            next(steps)
            step_bytes = counter.peak_bytes
            with torch.no_grad(), model.use_precision():
                model.decode(torch.zeros(1, *model.get_latent_shape(512, 512)))
        peaks = [resident_bytes + step_bytes, resident_bytes + counter.peak_bytes]
    cells = [stage, plan.method, "yes" if plan.gradient_checkpointing else "no", str(batch_size)]
    cells += [f"{byte_count / GIB:.2f}" for byte_count in (estimate, *peaks)]
    return f"| {' | '.join(cells)} |"


def train_on_small_card() -> str:
    """Train both stages with `fine_tune` auto, under an allocator limit. Return the outcome."""
    model = build_model()
    total_bytes = torch.cuda.get_device_properties(DEVICE).total_memory
    torch.cuda.set_per_process_memory_fraction(min(SMALL_CARD_BYTES / total_bytes, 1.0))
    stages = [build_stage(stage, batch_size=2, steps=3) for stage in ("scenes", "boxes")]
    try:
        trainer = sd_trainer.StableDiffusionTrainer(
            model, stages, build_training_config("auto"), DEVICE, SMALL_CARD_BYTES
        )
        for _ in trainer.run(DistributedGroup()):
            generate_preview(trainer)
        generate_preview(trainer)
    except (InputError, torch.OutOfMemoryError) as error:
        return f"{type(error).__name__}: {error}"
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    return f"{trainer.settings.methods}, {torch.cuda.max_memory_reserved() / GIB:.2f} GiB reserved"


def print_table(precision: str) -> None:
    """Print every row for the precision bf16 or fp32."""
    has_bfloat16 = precision == "bf16"
    columns = "stage | method | checkpointing | batch | estimate | steps | with preview"
    print(f"\n{precision}, GiB\n\n| {columns}{' | reserved' if ON_GPU else ''} |")
    with ExitStack() as stack:
        for module in (device, sd_trainer):
            stack.enter_context(patch.object(module, "has_bfloat16", return_value=has_bfloat16))
        if not ON_GPU:
            stack.enter_context(use_fake_tensors())
        for stage, plan, batch_size in ROWS:
            print(measure_row(stage, plan, batch_size, has_bfloat16), flush=True)
        if ON_GPU:
            print(f"\nWithin {SMALL_CARD_BYTES / GIB} GiB: {train_on_small_card()}", flush=True)


if __name__ == "__main__":
    if unknown_names := set(sys.argv[1:]) - {"bf16", "fp32"}:
        sys.exit(f"unknown precision {', '.join(unknown_names)}; expected bf16 or fp32")
    for name in sys.argv[1:] or ["bf16", "fp32"]:
        print_table(name)
