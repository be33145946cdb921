"""StyleGAN2's filtered resampling, as depthwise convolutions."""

from typing import Literal

import torch
from torch import Tensor, nn

from polymorph.ops.convolution import convolve


class LowPass(nn.Module):
    """The binomial filter [1, 3, 3, 1] on both axes, with zeros outside the image."""

    kernel: Tensor

    def __init__(
        self,
        resample: Literal["up", "down"] | None = None,
        *,
        padding: int = 1,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.resample, self.padding = resample, padding
        taps = torch.tensor([1.0, 3.0, 3.0, 1.0], device="cpu") / 8
        # Three in four pixels of an upsampled image start as zeros.
        kernel = taps.outer(taps) * gain * (4 if resample == "up" else 1)
        self.register_buffer("kernel", kernel, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        dtype = x.dtype
        if self.resample and dtype == torch.bfloat16 and x.is_cpu:
            x = x.float()  # oneDNN has no quick bf16 gradient for a strided depthwise filter.
        return convolve(
            x,
            self.kernel.repeat(x.shape[1], 1, 1, 1),
            stride=2 if self.resample else 1,
            padding=self.padding,
            groups=x.shape[1],
            transposed=self.resample == "up",
        ).to(dtype)
