"""Real statistics and judges, kept under a hash of all that they depend on."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from polymorph.runtime.files import cache_folder, replacing
from polymorph.runtime.progress import log

VERSION = 1  # Raise it when the same key would give other tensors.


def cached(kind: str, key: object, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    digest = hashlib.sha256(repr((VERSION, key)).encode()).hexdigest()[:16]
    path = cache_folder() / "metrics" / f"{kind}-{digest}.safetensors"
    with suppress(FileNotFoundError, SafetensorError):
        return load_file(path)
    tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
    try:
        with replacing(path) as partial:
            partial.write_bytes(save(tensors))
    except OSError as error:
        log.warning(f"{path} is not kept: {error.strerror}. POLYMORPH_CACHE moves the cache.")
    return tensors
