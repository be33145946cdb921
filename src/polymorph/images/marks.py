"""The note that Polymorph leaves in each picture that it writes."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass

from PIL import Image

MARK_BYTES = 2048  # A mark lies within so many bytes of a file's start, or of a WebP's end.
_MARK = re.compile(rb'Polymorph result (\{"kind": [^{}]*\})')


@dataclass(frozen=True)
class Mark:
    """What a picture of ours says of itself."""

    kind: str
    sheet: bool = False  # It is made to be looked at, unlike a sample or a mask.
    pixels: str = ""  # A PNG's hash, since editors may keep the mark of a picture that they change.
    latent_space: str = ""  # These two say which sample it is, or was painted on.
    truncation: float | None = None

    def text(self) -> str:
        return f"Polymorph result {json.dumps(asdict(self))}"

    @staticmethod
    def find(content: bytes) -> "Mark | None":
        if match := _MARK.search(content):
            with suppress(ValueError, TypeError):
                return Mark(**json.loads(match[1]))
        return Mark("an earlier release") if b"Software\0Polymorph" in content else None


def pixel_hash(picture: Image.Image) -> str:
    return hashlib.sha256(picture.tobytes()).hexdigest()[:16]
