"""Settings that carry their own bounds, and say whether a run may change them."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, TypeVar

from polymorph.errors import PolymorphError
from polymorph.runtime import limits

T = TypeVar("T")

# A run keeps what is fixed, shows changes to its recipe, and takes any hardware.
Role = Literal["fixed", "recipe", "hardware"]


def setting(
    default: T, role: Role = "recipe", *, least: float | None = None, most: float = 10**12
) -> T:
    """Without `least`, a number must be above 0."""
    return field(default=default, metadata={"role": role, "least": least, "most": most})


@dataclass
class Section:
    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for each in fields(self):
            name, value = self.prefix + each.name, getattr(self, each.name)
            if type(value) not in (int, float):
                continue
            least, most = each.metadata.get("least"), each.metadata.get("most", 10**12)
            if not (value > 0 if least is None else value >= least):
                bound = "above 0" if least is None else f"{least} or more"
                raise PolymorphError(f"{name} must be {bound}, not {value}.")
            limits.check(name, value, most)

    def with_role(self, role: Role) -> dict[str, Any]:
        names = (each.name for each in fields(self) if each.metadata.get("role", "recipe") == role)
        return {self.prefix + name: getattr(self, name) for name in sorted(names)}
