"""Starting a process that outlives the one that asks for it, here or beside a scheduler."""

import asyncio
import copy
import pickle
import subprocess
import sys
import threading
from typing import Any


def start_detached(module: str, order: bytes, scheduler: Any = None) -> bytes:
    """Run ``module``, which reads a pickle of ``(order, scheduler)``. Returns what it prints."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin
    assert process.stdout
    threading.Thread(target=process.wait, daemon=True).start()
    with process.stdin:
        pickle.dump((order, scheduler), process.stdin)
    with process.stdout:
        return process.stdout.read()


async def start_beside_scheduler(module: str, order: bytes, dask_scheduler: Any) -> bytes:
    """`start_detached` for ``run_on_scheduler``, with the scheduler's address and TLS keys."""
    security = copy.copy(dask_scheduler.security)
    security.tls_client_cert = security.tls_scheduler_cert
    security.tls_client_key = security.tls_scheduler_key
    scheduler = dask_scheduler.address, security
    return await asyncio.to_thread(start_detached, module, order, scheduler)
