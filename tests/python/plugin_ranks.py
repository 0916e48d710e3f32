"""Runs a test's body on every rank of a group of gloo processes on loopback.

PyTorch is imported once, in a server that the ranks are forked from, and a group serves one test
after another until one fails.
"""

import atexit
import functools
import importlib
import multiprocessing
import os
import tempfile
import time
import traceback
from datetime import timedelta
from multiprocessing.connection import wait

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import shardwise.torch

TIMEOUT_SECONDS = 180

_context = multiprocessing.get_context("forkserver")
# Before Python 3.13 the server does not have our `sys.path`.
os.environ["PYTHONPATH"] = os.pathsep.join([os.path.dirname(__file__), os.getenv("PYTHONPATH", "")])
_context.set_forkserver_preload([__name__, "plugin_models"])
_groups = {}


def on_ranks(test):
    """The test's `mesh` is given as a shape, and reaches its body as a device mesh."""

    @functools.wraps(test)
    def run(**arguments):
        size = torch.Size(arguments["mesh"]).numel()
        group = _groups.pop(size, None) or _Group(size)
        try:
            group.run(test.__module__, test.__name__, arguments)
        except BaseException:
            group.stop()
            raise
        _groups[size] = group

    return run


class _Group:
    def __init__(self, size):
        self._folder = tempfile.TemporaryDirectory()
        self._pipes, self._processes = [], []
        for rank in range(size):
            ours, theirs = _context.Pipe()
            arguments = (theirs, f"{self._folder.name}/store", rank, size)
            self._processes.append(_context.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()
        atexit.register(self.stop)

    def run(self, *request):
        for pipe in self._pipes:
            pipe.send(request)
        deadline, waiting = time.monotonic() + TIMEOUT_SECONDS, list(self._pipes)
        while waiting:
            ready = wait(waiting, deadline - time.monotonic())
            if not ready:
                raise TimeoutError(f"{len(waiting)} ranks did not finish")
            for pipe in ready:
                waiting.remove(pipe)
                if failure := pipe.recv():
                    raise AssertionError(f"on rank {self._pipes.index(pipe)}:\n{failure}")

    def stop(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._folder.cleanup()


def _serve(pipe, store, rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = timedelta(seconds=TIMEOUT_SECONDS)
    dist.init_process_group("gloo", f"file://{store}", timeout, size, rank)
    mesh_of = functools.cache(
        lambda shape: init_device_mesh("cpu", shape, mesh_dim_names=_names(shape))
    )
    while True:
        module, name, arguments = pipe.recv()
        try:
            test = getattr(importlib.import_module(module), name).__wrapped__
            torch.manual_seed(0)
            test(**arguments | {"mesh": mesh_of(arguments["mesh"])})
            shardwise.torch.uninstall()
            pipe.send(None)
        except BaseException:
            pipe.send(traceback.format_exc())


def _names(shape):
    return ("pp", "dp", "tp")[-len(shape) :]
