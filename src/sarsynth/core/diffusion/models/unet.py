"""The U-Net of the compact model. The names of its layers are keys in stored weights.

No layer normalizes across pixels, because such statistics differ between a crop and a slice.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sarsynth.core.training.optimizers import MatrixConv

EMBEDDING_SIZE = 96


class Film(nn.Module):
    """Feature-wise linear modulation (Perez et al., 2018) of a convolution's output."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(EMBEDDING_SIZE, 2 * channel_count)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, convolution: MatrixConv, x: Tensor, embedding: Tensor) -> Tensor:
        """Return convolution(x) * (1 + scale) + shift, both per channel and from `embedding`."""
        scale, shift = self.linear(embedding).chunk(2, dim=1)
        if len(x) == 1:  # Folding them into the kernel saves two passes over the image.
            return convolution(x, 1 + scale[0], shift[0])
        # Applied to flattened rows, because a CPU broadcasts slowly over a few channels.
        pixels = convolution(x).permute(0, 2, 3, 1)
        row_scale = (1 + scale).repeat(1, pixels.shape[2])[:, None]
        row_shift = shift.repeat(1, pixels.shape[2])[:, None]
        rows = torch.addcmul(row_shift, pixels.flatten(2), row_scale)
        return rows.view(pixels.shape).permute(0, 3, 1, 2)


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions with a skip connection, modulated by the embedding.

    `normalize` applies layer normalization to each pixel's channels. Without it, the gains of
    consecutive blocks can compound on rare inputs.
    """

    def __init__(self, channel_count: int, normalize: bool = True) -> None:
        super().__init__()
        self._normalize = normalize
        self.first = MatrixConv(channel_count, channel_count, 3)
        self.film = Film(channel_count)
        self.second = MatrixConv(channel_count, channel_count, 3, gain=0)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        """Return a tensor with the shape of `x`, batch x channel x height x width."""
        hidden = x
        if self._normalize:
            hidden = functional.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2)
        hidden = self.film(self.first, hidden, embedding)
        hidden = functional.silu(hidden, inplace=not torch.is_grad_enabled())
        return self.second(hidden).add_(x)


class UNet(nn.Module):
    """A U-Net with three resolutions, on patches of `patch_size` x `patch_size` pixels.

    `widths` holds the channel counts from the finest resolution to the coarsest, and `depth` is the
    number of blocks at the coarsest. An image's sides must be multiples of 4 x `patch_size`.
    """

    def __init__(
        self, conditioning_channels: int, widths: tuple[int, int, int], depth: int, patch_size: int
    ) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self._patch_size = patch_size
        # The input projections of the conditioning channels and of the noisy image.
        self.read_planes = nn.Conv2d(
            conditioning_channels, fine, kernel_size=patch_size + 2, stride=patch_size, padding=1
        )
        self.read_image = nn.Conv2d(patch_size**2, fine, kernel_size=3, padding=1, bias=False)
        self.downs = nn.ModuleList(
            [MatrixConv(fine, middle, 2, 2), MatrixConv(middle, coarse, 2, 2)]
        )
        self.encoders = nn.ModuleList([ResidualBlock(fine, normalize=False), ResidualBlock(middle)])
        self.core = nn.ModuleList(ResidualBlock(coarse) for _ in range(depth))
        self.ups = nn.ModuleList([MatrixConv(coarse, middle, 1), MatrixConv(middle, fine, 1)])
        self.decoders = nn.ModuleList([ResidualBlock(middle), ResidualBlock(fine, normalize=False)])
        # The output projection.
        self.write = nn.Conv2d(fine, patch_size**2, kernel_size=3, padding=1)
        nn.init.zeros_(self.write.weight)

    def forward(self, image: Tensor, spatial_features: Tensor, embedding: Tensor) -> Tensor:
        """Return a tensor with the shape of `image`, batch x 1 x height x width.

        `spatial_features` is the output of `read_planes`, which the caller computes once for all
        sampling steps. `embedding` is batch x EMBEDDING_SIZE.
        """
        patches = functional.pixel_unshuffle(image, self._patch_size)
        x = self.read_image(patches.contiguous(memory_format=torch.channels_last))
        x = x + spatial_features
        embedding = functional.layer_norm(embedding, embedding.shape[1:]) / 3
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(x, embedding))
            x = down(skips[-1])
        for block in self.core:
            x = block(x, embedding)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(_upsample_and_add(up(x), skips.pop()), embedding)
        return functional.pixel_shuffle(self.write(x), self._patch_size)


def _upsample_and_add(coarse: Tensor, fine: Tensor) -> Tensor:
    """Return `fine + interpolate(coarse, scale_factor=2)`, in one pass over `fine`'s rows."""
    rows = torch.cat([coarse, coarse], dim=1).permute(0, 2, 3, 1).flatten(2)
    pixels = fine.permute(0, 2, 3, 1)
    summed = pixels.flatten(2).unflatten(1, (-1, 2)) + rows[:, :, None]
    return summed.reshape(pixels.shape).permute(0, 3, 1, 2)
