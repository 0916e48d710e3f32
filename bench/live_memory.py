"""Counts the bytes of the tensors that are alive on one rank."""

import time
import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class LiveMemory(TorchDispatchMode):
    """Follows `held`, and whatever an op returns within it. A kernel's scratch is not seen."""

    def __init__(self, held: Iterable[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.bytes = self.peak = 0
        self._has_sent = False  # Since it last let the back end catch up.
        self._storages: set[int] = set()
        for tensor in held:
            self._follow(tensor.to_local() if isinstance(tensor, DTensor) else tensor)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if DTensor in types:
            return NotImplemented  # Its ops on pieces come here.
        results = op(*args, **(kwargs or {}))
        self._has_sent |= "c10d" in op.namespace
        given = {id(t.untyped_storage()) for t in tree_leaves(args) if type(t) is Tensor}
        for result in tree_leaves(results):
            if type(result) is Tensor and id(result.untyped_storage()) not in given:
                self._follow(result)
        return results

    def _follow(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if tensor.is_meta or id(storage) in self._storages:
            return
        self._storages.add(id(storage))
        if self._has_sent and self.bytes + storage.nbytes() > self.peak:
            # Gloo's thread lets go of a finished collective's tensors when it next gets the GIL.
            time.sleep(0.02)
            self._has_sent = False
        self.bytes += storage.nbytes()
        self.peak = max(self.peak, self.bytes)
        weakref.finalize(storage, self._forget, id(storage), storage.nbytes())

    def _forget(self, storage: int, size: int) -> None:
        self._storages.remove(storage)
        self.bytes -= size
