"""StyleGAN2's filtered resampling, as grouped convolutions.

kornia's filters would lack the quick second derivative of `convolve`.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from polymorph.ops.convolution import convolve

# cuDNN has no quick kernel for a depthwise 4×4 filter on channels-last tensors. Filtering so many
# channels together, with zeros between them, is ten times as fast on an H100.
CUDA_GROUPS = (32, 8, 1)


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
        diagonal = torch.eye(CUDA_GROUPS[0], device="cpu")[:, :, None, None]
        self.register_buffer("kernel", diagonal * kernel, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        dtype = x.dtype
        if self.resample and dtype == torch.bfloat16 and x.is_cpu:
            x = x.float()  # oneDNN has no quick bf16 gradient for a strided depthwise filter.
        width = max([n for n in CUDA_GROUPS if x.shape[1] % n == 0]) if x.is_cuda else 1
        groups = x.shape[1] // width
        return convolve(
            x,
            self.kernel[:width, :width].repeat(groups, 1, 1, 1),
            stride=2 if self.resample else 1,
            padding=self.padding,
            groups=groups,
            transposed=self.resample == "up",
        ).to(dtype)
