"""The encoder that inverts one domain's pictures (appendix C.4)."""

from torch import Tensor, nn

from polymorph.nets.discriminators.residual import ResidualDown
from polymorph.nets.stylegan2.layers import Conv, Dense


class Encoder(nn.Module):
    """Images `(B, C, H, W)` to offsets `(B, w_dim)` from the mean `w`, which start at zero."""

    def __init__(self, widths: tuple[int, ...], channels: int, w_dim: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Conv(channels, widths[-1], 3),
            *(ResidualDown(widths[i], widths[i - 1]) for i in range(len(widths))[:0:-1]),
            nn.Flatten(),
            Dense(widths[0] * 16, widths[0] * 4, activate=True),
        )
        self.offset = Dense(widths[0] * 4, w_dim)
        nn.init.zeros_(self.offset.weight)

    def forward(self, images: Tensor) -> Tensor:
        offset: Tensor = self.offset(self.layers(images))
        return offset
