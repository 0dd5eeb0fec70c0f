"""The Muon optimizer, the convolution layer that it updates, and learning rate schedules."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sarsynth.core.training.device import has_bfloat16

_MUON_MOMENTUM = 0.95
_MUON_WEIGHT_DECAY = 0.1
_ADAMW_UPDATE_RMS = 0.2  # Muon scales its updates to this typical value
_NEWTON_SCHULZ_STEP_COUNT = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_WSD_WARMUP_STEP_COUNT = 100
_WSD_DECAY_FRACTION = 0.6  # of a stage

# Maps a stage's step index and progress (0 to 1) to a multiplier of the peak learning rate.
LearningRateSchedule = Callable[[int, float], float]


class MatrixConv(nn.Module):
    """A square 2D convolution whose kernel is stored as a matrix, the only shape that Muon takes.

    `matrix` is (out_channels, kernel_size² * in_channels). It views as `kernel_shape`, which is
    channels-last. Its initial standard deviation is `gain / sqrt(fan_in)`. The padding divides
    the height and width by `stride`, if `kernel_size - stride` is even.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        gain: float = 1,
    ) -> None:
        super().__init__()
        fan_in = in_channels * kernel_size * kernel_size
        self.matrix = nn.Parameter(torch.randn(out_channels, fan_in) * gain / fan_in**0.5)
        self.kernel_shape = (out_channels, kernel_size, kernel_size, in_channels)
        self._stride = stride
        self._padding = (kernel_size - stride) // 2

    def forward(self, x: Tensor, gain: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        """Convolve `x`, (N, in_channels, H, W). `gain` and `bias` are (out_channels,)."""
        matrix = self.matrix if gain is None else self.matrix * gain[:, None]
        kernel = matrix.view(self.kernel_shape).permute(0, 3, 1, 2)
        return functional.conv2d(x, kernel, bias, self._stride, self._padding)


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum, scaled to AdamW's update size (Liu et al., 2025).

    `torch.optim.Muon` always computes in bf16, which is 30 times slower on a CPU that emulates it.
    This class uses fp32 on such a CPU.
    """

    def __init__(self, matrices: list[nn.Parameter], learning_rate: float) -> None:
        super().__init__(matrices, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every matrix from its gradient. `closure` is not used."""
        (group,) = self.param_groups
        learning_rate = group["lr"]
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            momentum.lerp_(matrix.grad, 1 - _MUON_MOMENTUM)
            update = _orthogonalize_matrix(matrix.grad.lerp(momentum, _MUON_MOMENTUM))
            matrix.mul_(1 - learning_rate * _MUON_WEIGHT_DECAY)
            matrix.sub_(update, alpha=learning_rate * _ADAMW_UPDATE_RMS * max(matrix.shape) ** 0.5)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Bring every singular value close to 1 by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrix.bfloat16() if has_bfloat16(matrix.device) else matrix
    x = x / x.norm().clamp_min(1e-7)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        # X <- a X + (b G + c G²) X, with G = X Xᵀ
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def create_muon_optimizers(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Return Muon for the `MatrixConv` kernels of `network`, and AdamW for its other parameters."""
    matrices = [module.matrix for module in network.modules() if isinstance(module, MatrixConv)]
    matrix_set = set(matrices)
    other_parameters = [
        parameter for parameter in network.parameters() if parameter not in matrix_set
    ]
    return [
        Muon(matrices, learning_rate),
        torch.optim.AdamW(
            other_parameters, lr=learning_rate, betas=(0.9, 0.99), weight_decay=0, fused=True
        ),
    ]


def set_learning_rate(optimizers: list[torch.optim.Optimizer], learning_rate: float) -> None:
    """Set the learning rate of every parameter group of `optimizers`."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = learning_rate


def compute_constant_factor(step: int, progress: float) -> float:
    """Return 1: the `LearningRateSchedule` of a constant learning rate."""
    return 1.0


def compute_wsd_factor(
    step: int, progress: float, warmup_step_count: int = _WSD_WARMUP_STEP_COUNT
) -> float:
    """Return the warmup-stable-decay multiplier, a `LearningRateSchedule`.

    It rises linearly over the warm-up steps, and falls linearly to 0 over the stage's last 60%.
    """
    return min((step + 1) / warmup_step_count, 1.0, (1 - progress) / _WSD_DECAY_FRACTION)
