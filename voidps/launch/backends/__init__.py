"""Where and how a node's process runs: here, or on Ray. It knows nothing of the supervisor."""

import sys

from voidps.errors import ConfigurationError

if sys.platform == "win32":  # before the modules here fail on an import that Windows lacks
    raise ConfigurationError("this command needs Linux or macOS; on Windows, run it in WSL 2")
