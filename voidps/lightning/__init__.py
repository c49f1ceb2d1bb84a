"""Lightning on voidps. This package needs the extra `lightning`.

`strategy` is the face, and puts `loop` in the place of the library's loop over an epoch. They
translate the library's hooks for `voidps.torch.fitting`.
"""

from voidps.lightning.strategy import VoidStrategy

__all__ = ["VoidStrategy"]
