"""Every error that voidps raises on purpose. The class says whose fault it is."""


class VoidError(Exception):
    """The base of all voidps errors."""


class ConfigurationError(VoidError, ValueError):
    """The caller's settings, files or arguments are wrong."""


class HandshakeError(VoidError):
    """Two nodes do not belong to the same job: secret, version, run, driver or model differ."""


class PeerLostError(VoidError):
    """A peer could not be reached, fell silent or went away."""


class ProtocolError(VoidError):
    """A message is malformed, oversized or out of place."""


class DriverError(VoidError):
    """A driver failed while it served a request."""


class NonFiniteUpdateError(VoidError):
    """A step made a weight NaN or infinite. It was undone, and nothing was sent."""


class JobFinishedError(VoidError):
    """The job has ended, so there is nothing to join or to train."""
