"""The exceptions that byoc raises on purpose. Each message names the cause and the way out."""


class ByocError(Exception):
    """Base of all of them. The command line prints the message and exits with `exit_status`."""

    exit_status = 2


class InputError(ByocError, ValueError):
    """An array, photo, label file or option that byoc refuses."""


class ModelError(ByocError, ValueError):
    """A model or saved program that is missing, damaged or unsupported."""


class GraphError(ByocError, ValueError):
    """A graph that breaks an operator's type rule or the rules of the IR."""


class TargetError(ByocError, ValueError):
    """An unknown target, a bad parameter, or a target that breaks the back-end contract."""


class ToolError(ByocError):
    """An external tool that is missing, too old, or that rejected its input."""


class DownloadError(ByocError):
    """A model or tool that could not be fetched."""


class HardwareError(ByocError):
    """A target that computed a wrong value, hung or broke a bus rule."""

    exit_status = 1
