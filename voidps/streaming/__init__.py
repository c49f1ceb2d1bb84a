"""Streaming: fragments of the model take turns on the wire, and the master merges each round.

It imports only public names, from `voidps`, `voidps.replica` and `voidps.compression`.
"""

from voidps.streaming.driver import StreamingDriver

__all__ = ["StreamingDriver"]
