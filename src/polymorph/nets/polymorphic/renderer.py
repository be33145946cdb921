"""A renderer's head (section 3.4 and appendix A.3)."""

from torch import Tensor, nn
from torch.nn import functional as F

from polymorph.config.architecture import CoreSpec
from polymorph.nets.stylegan2.layers import Conv, ModulatedConv, ToImage


class Head(nn.Module):
    """One level's morphed features `(B, inputs, h, w)` to its share of the image.

    A residual head adds its three layers to a copy of the parent's toRGB, and starts with them at
    zero. A child then begins as the parent's picture, and morphing is its easiest way to change.
    A head that is given the `coarser` one's width also reads its hidden layer.
    """

    def __init__(
        self, inputs: int, width: int, core: CoreSpec, residual: bool, coarser: int = 0
    ) -> None:
        super().__init__()
        self.first = ModulatedConv(inputs, width, core.w_dim, clamp=core.clamp)
        self.second = ModulatedConv(width, width, core.w_dim, clamp=core.clamp)
        self.to_image = ToImage(width, core.channels, core.w_dim, core.clamp)
        self.skip = ToImage(inputs, core.channels, core.w_dim, core.clamp) if residual else None
        if residual:
            nn.init.zeros_(self.to_image.weight)
        self.link = Conv(coarser, inputs, 1, activate=False) if coarser else None

    def forward(self, u: Tensor, w: Tensor, coarser: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Its share of the image, and its hidden layer."""
        x = u
        if self.link is not None:
            x = u + F.interpolate(self.link(coarser), scale_factor=2, mode="bilinear")
        hidden = self.second(self.first(x, w), w)
        image = self.to_image(hidden, w)
        return image if self.skip is None else image + self.skip(u, w), hidden
