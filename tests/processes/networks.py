"""Several hosts on one machine: network namespaces on a bridge."""

import os
import secrets
import subprocess
import warnings
from contextlib import ExitStack, contextmanager

from tests.support.cluster_processes import HERE, Host


@contextmanager
def separate_hosts(count):
    """Our own address as they see it, and the hosts. On loopback where this is not permitted."""
    with ExitStack() as cleanup:
        try:
            network = _bridged(count, cleanup)
        except (OSError, subprocess.CalledProcessError) as error:
            if os.environ.get("TAMI_DASK_REQUIRE_NAMESPACES"):
                raise
            warnings.warn(f"No network namespaces, so on loopback: {error}", stacklevel=1)
            network = HERE.address, [HERE] * count
        yield network


def _bridged(count, cleanup):
    # 198.18.0.0/15 is set aside for tests of networks.
    taken = _ip("route", "show", "table", "all")
    subnets = [f"198.18.{n}." for n in range(256) if f"198.18.{n}." not in taken]
    subnet, bridge = secrets.choice(subnets), f"tami{secrets.token_hex(3)}"
    _ip("link", "add", bridge, "type", "bridge")
    cleanup.callback(_ip, "link", "delete", bridge)
    _ip("address", "add", f"{subnet}1/24", "dev", bridge)
    _ip("link", "set", bridge, "up")
    hosts = []
    for number in range(2, count + 2):
        name, address = f"{bridge}-{number}", f"{subnet}{number}"
        _ip("netns", "add", name)
        cleanup.callback(_ip, "netns", "delete", name)
        _ip("link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        _ip("link", "set", name, "master", bridge, "up")
        _ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
        for device in "lo", "eth0":
            _ip("-n", name, "link", "set", device, "up")
        hosts.append(Host(address, ("ip", "netns", "exec", name)))
    return f"{subnet}1", hosts


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout
