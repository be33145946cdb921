"""The paper's baselines, built from the same parts."""

import torch
from torch import Tensor, nn

from polymorph.config.architecture import GANSpec
from polymorph.models.generator import Generator, Scene, build_core, build_mapping
from polymorph.nets.stylegan2.core import Core
from polymorph.nets.stylegan2.layers import Dense


class ConditionalGAN(Generator):
    """Domain-conditional StyleGAN2 (appendix C.1): the domain joins `w` after the mapping."""

    conditional = True

    def __init__(self, spec: GANSpec) -> None:
        super().__init__(spec)
        self.embed = Dense(len(spec.domains), self.w_dim)
        self.join = Dense(2 * self.w_dim, self.w_dim)

    def draw(self, scene: Scene, domain: str, morph: Tensor | None = None) -> Tensor:
        w = scene.ws.flatten(0, 1)
        one_hot = torch.eye(len(self.domains), device=w.device, dtype=w.dtype)[self.index(domain)]
        embedding = self.embed(one_hot[None]).expand_as(w)
        ws = self.join(torch.cat([w, embedding], dim=1)).view_as(scene.ws)
        return self.core.draw(self.core(ws, scene.noise), ws)

    @torch.no_grad()
    def start_from(self, parent: Generator) -> None:
        """The joining layer starts by passing `w` on, so that the parent's pictures survive."""
        self.take_core(parent)
        self.join.weight.copy_(torch.eye(*self.join.weight.shape) / self.join.weight_gain)


class SeparateGANs(Generator):
    """A whole StyleGAN2 for each domain, fine-tuned (FreezeD, appendix C.6) or from scratch.

    Only `z` is shared, so `w` holds every domain's own, side by side.
    """

    shares_core = False

    def __init__(self, spec: GANSpec) -> None:
        super().__init__(spec)
        self.w_dim = spec.core.w_dim * len(spec.domains)
        self.other_mappings = nn.ModuleList(build_mapping(spec.core) for _ in spec.domains[1:])
        self.other_cores = nn.ModuleList(build_core(spec.core) for _ in spec.domains[1:])

    @property
    def mean_w(self) -> Tensor:
        return torch.cat([m.get_buffer("mean_w") for m in (self.mapping, *self.other_mappings)])

    def _map(self, z: Tensor) -> Tensor:
        return torch.cat([mapping(z) for mapping in (self.mapping, *self.other_mappings)], dim=1)

    def draw(self, scene: Scene, domain: str, morph: Tensor | None = None) -> Tensor:
        index = self.index(domain)
        core = [m for m in self.modules() if isinstance(m, Core)][index]
        ws = scene.ws.chunk(len(self.domains), dim=2)[index]
        return core.draw(core(ws, scene.noise), ws)

    def start_from(self, parent: Generator) -> None:
        self.take_core(parent)
        for mapping, core in zip(self.other_mappings, self.other_cores, strict=True):
            mapping.load_state_dict(parent.mapping.state_dict())
            core.load_state_dict(parent.core.state_dict())
