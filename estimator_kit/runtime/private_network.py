"""A network with only loopback, through Linux's namespaces."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def enter_private_network() -> None:
    """Moves this process, and the children that it starts later, into a new network namespace.

    The process must have a single thread. Raises `OSError` where the system forbids it.
    """
    if sys.platform != "linux":
        raise OSError("only Linux has network namespaces")
    try:
        _unshare(_CLONE_NEWNET)  # root needs no user namespace, in which it would lose access to other users' files
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        _unshare(_CLONE_NEWUSER | _CLONE_NEWNET)
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        if (setgroups := Path("/proc/self/setgroups")).exists():
            setgroups.write_text("deny")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _unshare(flags: int) -> None:
    """`os.unshare`, which Python 3.11 lacks."""
    if ctypes.CDLL(None, use_errno=True).unshare(flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
