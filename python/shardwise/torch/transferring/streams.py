"""Boxes of tensors of any dtypes as a stream of bytes for each peer, sent a part at a time."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from shardwise.torch._boxes import Box


class Part:
    """A buffer for one all_to_all, and the places in tensors that it stands for."""

    def __init__(self, by_peer: list[list[Tensor]], device: str) -> None:
        self._places = [place for places in by_peer for place in places]
        self.sizes = [sum(place.numel() for place in places) for places in by_peer]
        self.flat = torch.empty(sum(self.sizes), dtype=torch.uint8, device=device)

    def pack(self) -> None:
        for place, packed in self._pairs():
            packed.copy_(place)

    def unpack(self) -> None:
        for place, packed in self._pairs():
            place.copy_(packed)

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        start = 0
        for place in self._places:
            yield place, self.flat.narrow(0, start, place.numel()).view(place.shape)
            start += place.numel()


class Streams:
    def __init__(self, peers: Sequence[int]) -> None:
        self._by_peer: dict[int, list[Tensor]] = {peer: [] for peer in peers}

    def add(self, tensor: Tensor, boxes: Iterable[tuple[int, Box]]) -> None:
        for peer, box in boxes:
            # With a last dim for an element's bytes, any strides can be viewed.
            self._by_peer[peer].append(box.within(tensor).unsqueeze(-1).view(torch.uint8))

    def part(self, index: int, count: int, device: str) -> Part:
        """Each stream is cut into `count` equal parts, so both of its ends cut it alike."""
        by_peer = []
        for places in self._by_peer.values():
            length = sum(place.numel() for place in places)
            begin, end = length * index // count, length * (index + 1) // count
            within: list[Tensor] = []
            for place in places:
                within += _range_of(place, max(begin, 0), min(end, place.numel()))
                begin, end = begin - place.numel(), end - place.numel()
            by_peer.append(within)
        return Part(by_peer, device)


def _range_of(tensor: Tensor, begin: int, end: int) -> Iterator[Tensor]:
    """Views of elements `begin` to `end`, in row-major order."""
    row = tensor.numel() // tensor.size(0)
    while begin < end:
        first, within = divmod(begin, row)
        if rows := 0 if within else (end - begin) // row:
            yield tensor.narrow(0, first, rows)
            begin += rows * row
        else:
            count = min(row - within, end - begin)
            yield from _range_of(tensor[first], within, within + count)
            begin += count
