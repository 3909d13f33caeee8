"""The exceptions: a class for each of the library's error codes."""


class Error(RuntimeError):
    """Any failure in faro. The message says what happened, to whom, and what to do."""

    code: str = ""
    """The kind of failure, as C++ names it: "peer_lost", for one."""

    peer: int | None = None
    """The rank at fault, numbered as in the communicator that raised."""


class InvalidArgument(Error, ValueError):
    """A call's arguments, or a setting, cannot be right. It is also a `ValueError`."""

    code = "invalid_argument"


class Mismatch(Error):
    """Ranks disagree: on the collective, its root, a dtype, a shape or a schema."""

    code = "mismatch"


class PeerLost(Error):
    """A rank died, fell silent, or left while others needed it."""

    code = "peer_lost"


class Timeout(Error):
    """FARO_TIMEOUT or FARO_INIT_TIMEOUT ran out."""

    code = "timeout"


class Aborted(Error):
    """A rank called abort(), raised an exception, or dropped unfinished work."""

    code = "aborted"


class OutOfResources(Error):
    """Memory, descriptors or disk space ran out."""

    code = "out_of_resources"


class Unsupported(Error):
    """This build or this machine cannot do it."""

    code = "unsupported"


class System(Error):
    """The operating system or a library refused."""

    code = "system"


# In the order of faro::ErrorCode.
_BY_CODE = (
    InvalidArgument,
    Mismatch,
    PeerLost,
    Timeout,
    Aborted,
    OutOfResources,
    Unsupported,
    System,
)


def from_core(code: int, message: bytes, peer: int | None) -> Error:
    error = _BY_CODE[code](message.decode(errors="backslashreplace"))
    error.peer = peer
    return error


def printable(text: object) -> str:
    """The text, with escapes for the lone surrogates that UTF-8 cannot carry."""
    return str(text).encode(errors="backslashreplace").decode()


def summary(error: BaseException) -> str:
    """The text that other ranks get for an exception."""
    try:
        text = printable(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
