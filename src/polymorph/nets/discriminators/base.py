"""What a built-in discriminator is, and the one container of any."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from polymorph.config.registry import DISCRIMINATORS, lookup, resolve
from polymorph.errors import PolymorphError
from polymorph.runtime.files import check_domain_names


class Discriminator(nn.Module):
    """Images `(B, C, H, W)` to logits. A model file builds it again from its `spec`."""

    spec_class: ClassVar[type]
    activation_dtype: torch.dtype | None = None  # None follows the images.
    conditional = False  # It was given `classes`, and takes one as a second argument.
    group = 1  # How many images it sees together.
    hinge = False  # It learns by the hinge loss, and not the logistic one.
    lr: float | None = None  # Its own default rate, if its layers are not equalised.

    def __init__(self, spec: Any, classes: int = 0) -> None:
        super().__init__()
        self.spec = spec

    @classmethod
    def spec_for(cls, widths: tuple[int, ...], channels: int, group: int) -> Any:
        """The spec that suits a generator with these `widths`, from its coarsest level up."""
        raise NotImplementedError

    def logits(self, images: Tensor) -> Tensor:
        """What training takes: one for each image, or for each of its patches."""
        logits: Tensor = self(images)
        return logits

    def start_from(self, parent: "Discriminator", frozen: int) -> None:
        self.load_state_dict(parent.state_dict(), strict=False)


class Discriminators(nn.Module):
    """A network for each domain, or one for all of them."""

    def __init__(self, domains: Sequence[str], nets: Sequence[nn.Module]) -> None:
        super().__init__()
        self.domains, self.nets = tuple(domains), nn.ModuleList(nets)
        self.conditional = isinstance(nets[0], Discriminator) and nets[0].conditional

    def of(self, domain: str) -> nn.Module:
        return self.nets[self.domains.index(domain) % len(self.nets)]

    def forward(self, images: Tensor, domain: str) -> Tensor:
        net = self.of(domain)
        if isinstance(net, Discriminator) and not self.conditional:
            return net.logits(images)
        logits: Tensor = net(images, *([self.domains.index(domain)] if self.conditional else ()))
        return logits

    def header(self) -> dict[str, Any] | None:
        """How to build them again, unless they are a user's own."""
        for name, path in DISCRIMINATORS.items():
            first: Any = self.nets[0]
            if all(type(net) is resolve(path) and net.spec == first.spec for net in self.nets):
                shared = self.conditional or len(self.nets) < len(self.domains)
                return {"domains": list(self.domains), "shared": shared, name: asdict(first.spec)}
        return None

    @staticmethod
    def from_header(header: dict[str, Any]) -> "Discriminators":
        names = [name for name in header if header[name] and name not in ("domains", "shared")]
        if not names:
            raise PolymorphError("Its header describes no discriminator.")
        kind = lookup(DISCRIMINATORS, names[0], "discriminator")
        spec: Any = TypeAdapter(kind.spec_class).validate_python(header[names[0]])
        domains = TypeAdapter(list[str]).validate_python(header.get("domains"))
        check_domain_names(domains)
        nets = [kind(spec, len(domains))] if header.get("shared") else [kind(spec) for _ in domains]
        return Discriminators(domains, nets)
