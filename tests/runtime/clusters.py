"""What the tests of `launch` need to know about this machine."""

import subprocess
import sys

_PROBE = """
import ctypes, fcntl, os, socket, struct
unshare, user = ctypes.CDLL(None).unshare, os.geteuid()
if unshare(0x40000000):
    assert not unshare(0x50000000)
    os.write(os.open("/proc/self/uid_map", os.O_WRONLY), f"{user} {user} 1".encode())
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
"""
OPEN_PORTS = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True).returncode != 0
"""Whether the system forbids a private network. It is not asked through the kit, so a fault there skips no test."""
