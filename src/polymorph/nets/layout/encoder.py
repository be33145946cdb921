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
        kept = offset @ self.projection.split(self.spec.sizes)[1] @ self._patterns()[1].to(offset)
        distance: Tensor = (offset - kept).norm(dim=1)
        return distance

    def layout_basis(self) -> tuple[Tensor, Tensor]:
        """The mean and the basis that turn `w` back into this domain's own flat layouts."""
        return self.mean.split(self.spec.sizes)[0], self._patterns()[0].to(self.mean)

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
        self, parent: "LayoutEncoder", covariance: Tensor, images: Tensor, patches: Tensor
    ) -> None:
        """So that codes have the `covariance` of the parent's, and mean the same.

        Each part is whitened, and takes the rotation under which a change of `w` changes both
        domains' descriptions most alike (Procrustes). Then the parts are made to vary together as
        the parent's do. Otherwise a sample would pair one breed's ears with another's coat.
        """
        self.directions.copy_(parent.directions)
        covariance, ranks = covariance.cpu().double(), self.spec.ranks
        parts, spreads = self._centre(images, patches), covariance.diagonal().sqrt().split(ranks)
        patterns = [each.split(ranks)[i] for i, each in enumerate(parent._patterns())]
        blocks = []
        for part, pattern, scale in zip(parts, patterns, spreads, strict=True):
            variances, axes = _principal(part, len(scale))
            left, _, right = torch.linalg.svd((axes * variances.sqrt()).T @ pattern.T * scale)
            blocks.append(axes * _inverse_root(variances) @ left @ right * scale)
        apart = torch.block_diag(*blocks)
        codes = torch.cat(parts, dim=1).cpu().double() @ apart
        # A few pictures say little about how the parts vary together, so lean on the parent's.
        own = (codes.T @ codes + len(covariance) * covariance) / (len(codes) + len(covariance))
        self.projection.copy_(apart @ _transport(own, covariance))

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

    def _patterns(self) -> list[Tensor]:
        """For each description, what a unit of each number of `w` adds to it."""
        rows = self.projection.cpu().double().split(self.spec.sizes)
        norms = [each.norm().clamp(min=1e-12) for each in rows]  # The three have unlike units.
        inverse = torch.linalg.pinv(torch.cat(list(map(torch.div, rows, norms))), rtol=NEGLIGIBLE)
        return list(map(torch.div, inverse.split(self.spec.sizes, dim=1), norms))


def _transport(source: Tensor, target: Tensor) -> Tensor:
    """The linear map from one covariance to another that moves points least."""
    root, inverse = _power(source, 0.5), _power(source, -0.5)
    return inverse @ _power(root @ target @ root, 0.5) @ inverse


def _power(symmetric: Tensor, exponent: float) -> Tensor:
    values, axes = torch.linalg.eigh(symmetric)
    power: Tensor = axes * values.clamp(min=1e-15) ** exponent @ axes.T
    return power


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
