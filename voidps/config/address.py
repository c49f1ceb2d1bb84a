"""`host:port`, as job files, commands and messages spell it."""

import ipaddress
import re
import socket
from dataclasses import dataclass
from typing import Self

from voidps.errors import ConfigurationError

_FORM = re.compile(r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<name>[\w.-]+)):(?P<port>[0-9]{1,5})")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _FORM.fullmatch(text.strip())
        if match is None or int(match["port"]) > 65535:
            raise ConfigurationError(
                f"{text!r} is not host:port, as in 10.0.0.1:7070 or [::1]:7070, "
                "with a port of at most 65535"
            )
        return cls(match["ipv6"] or match["name"], int(match["port"]))

    def is_loopback(self) -> bool:
        """Whether only this machine can reach the address. Looks a name up, so it may block."""
        try:
            found = socket.getaddrinfo(self.host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return False
        return all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
