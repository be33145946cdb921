"""A picture's `w` in a layout core: a linear function of what DINOv2 sees in it."""

import torch
from einops import einsum, rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from polymorph.config.architecture import COLOURED_PLANES, DINOV2_WIDTH, LayoutSpec

NEGLIGIBLE = 1e-4  # A variance below this share of the largest is rounding.


class LayoutEncoder(nn.Module):
    """One domain's. It is fitted in closed form, and `patches` are those of `dinov2.patches`.

    A picture is described three ways, and `w` holds the principal components of each:
    its layout (the patches less their mean, along a few directions), its identity (that mean),
    and its colours (overall, and where each plane of the layout is high).
    """

    directions: Tensor
    mean: Tensor
    projection: Tensor
    fitted: Tensor

    def __init__(self, spec: LayoutSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("directions", torch.zeros(DINOV2_WIDTH, spec.planes))
        self.register_buffer("mean", torch.zeros(sum(spec.sizes)))
        self.register_buffer("projection", torch.zeros(sum(spec.sizes), sum(spec.ranks)))
        self.register_buffer("fitted", torch.tensor(False))

    def forward(self, images: Tensor, patches: Tensor) -> Tensor:
        """`w` `(B, w_dim)`."""
        return (self._describe(images, patches) - self.mean) @ self.projection

    def strangeness(self, patches: Tensor) -> Tensor:
        """How much `(B,)` of the pictures' identities no `w` of this domain accounts for."""
        offset = patches.mean(dim=1) - self.mean.split(self.spec.sizes)[1]
        kept = offset @ self._block(1) @ self._pattern(1).to(offset)
        distance: Tensor = (offset - kept).norm(dim=1)
        return distance

    def layout_basis(self) -> tuple[Tensor, Tensor]:
        """The mean and the basis that turn `w` back into this domain's own flat layouts."""
        return self.mean.split(self.spec.sizes)[0], self._pattern(0).to(self.mean)

    def fit(self, images: Tensor, patches: Tensor) -> None:
        """As the parent's. Each part of `w` gets a mean variance of 1."""
        variances, axes = _principal(_centred(patches).flatten(0, 1), self.spec.planes)
        self.directions.copy_(axes * _inverse_root(variances))
        blocks = []
        for part, rank in zip(self._centre(images, patches), self.spec.ranks, strict=True):
            variances, axes = _principal(part, rank)
            blocks.append(axes * _inverse_root(variances.mean()))
        self.projection.copy_(torch.block_diag(*blocks))

    def fit_to(
        self, parent: "LayoutEncoder", spread: Tensor, images: Tensor, patches: Tensor
    ) -> None:
        """So that codes vary as the parent's do, by `spread` `(w_dim,)`, and mean the same.

        This is the optimal transport between two Gaussians: whiten, and take the rotation under
        which a change of `w` changes both domains' descriptions most alike (Procrustes).
        """
        self.directions.copy_(parent.directions)
        spreads = spread.cpu().double().split(self.spec.ranks)
        patterns = [parent._pattern(part) for part in range(len(spreads))]
        parts = zip(self._centre(images, patches), patterns, spreads, strict=True)
        blocks = []
        for part, pattern, scale in parts:
            variances, axes = _principal(part, len(scale))
            left, _, right = torch.linalg.svd((axes * variances.sqrt()).T @ pattern.T * scale)
            blocks.append(axes * _inverse_root(variances) @ left @ right * scale)
        self.projection.copy_(torch.block_diag(*blocks))

    def _describe(self, images: Tensor, patches: Tensor) -> Tensor:
        layout = _centred(patches) @ self.directions
        cells = F.adaptive_avg_pool2d(images, self.spec.grid).expand(-1, 3, -1, -1)
        cells = rearrange(cells, "b c h w -> b (h w) c")
        parts = einsum(cells, layout[..., :COLOURED_PLANES], "b n c, b n p -> b c p")
        colours = [cells.mean(dim=1), 0.7 * parts.flatten(1) / cells.shape[1]]
        return torch.cat([layout.flatten(1), patches.mean(dim=1), *colours], dim=1)

    def _centre(self, images: Tensor, patches: Tensor) -> tuple[Tensor, ...]:
        described = self._describe(images, patches)
        self.mean.copy_(described.mean(dim=0))
        self.fitted.fill_(True)
        parts: tuple[Tensor, ...] = (described - self.mean).split(self.spec.sizes, dim=1)
        return parts

    def _block(self, part: int) -> Tensor:
        rows = self.projection.split(self.spec.sizes)[part]
        block: Tensor = rows.split(self.spec.ranks, dim=1)[part]
        return block

    def _pattern(self, part: int) -> Tensor:
        """What a unit of each number of a part of `w` adds to the description."""
        pattern: Tensor = torch.linalg.pinv(self._block(part).cpu().double(), rtol=NEGLIGIBLE)
        return pattern


def _centred(patches: Tensor) -> Tensor:
    return patches - patches.mean(dim=1, keepdim=True)


def _principal(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The largest variances of centred `rows`, and their axes as columns. Both pad with zeros."""
    variances, axes = torch.linalg.eigh((rows.T @ rows).cpu().double() / len(rows))
    variances, axes = variances.flip(0)[:rank], axes.flip(1)[:, :rank]
    real = variances > NEGLIGIBLE * variances[0].clamp(min=NEGLIGIBLE)
    missing = (0, rank - len(variances))
    return F.pad(variances * real, missing), F.pad(axes * real, missing)


def _inverse_root(variances: Tensor) -> Tensor:
    return torch.where(variances > 0, variances.rsqrt(), 0)
