"""What the values in a dataset's files mean. Its models record this too, and so read alike."""

from dataclasses import dataclass, field

UNLABELLED = 255  # Pixels with this id belong to no class.

Levels = dict[str, tuple[float, float]]  # Black and white, of "integer" and of "float" pixels.
Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Legend:
    """How masks become class ids. Without `colours`, their values are the ids."""

    classes: tuple[str, ...]  # Names by id.
    colours: tuple[tuple[Colour, int], ...] = ()  # Each colour or grey level, with its id.
    transparent: int = UNLABELLED


@dataclass(frozen=True)
class Reading:
    pictures: Levels = field(default_factory=dict)  # Of those with more than 8 bits.
    maps: Levels = field(default_factory=dict)
    masks: Legend | None = None


# What a record without a reading means: maps were read over the whole range of their type.
FIRST_READING = Reading(maps={"integer": (0, 65535), "float": (0, 1)})
