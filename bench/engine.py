"""The engine beside DTensor, in one run. Prints Markdown tables; see docs/performance.md."""

import torch

from bench import decisions, dtensor, hard_calls, process
from bench.common import CALLS, print_table, read_lines


def main() -> None:
    torch.set_num_threads(1)
    uncached = {call["id"]: dtensor.uncached_seconds(call) for call in read_lines(CALLS)}
    results = decisions.report(uncached) | hard_calls.report(uncached["mm/2x2x4x8"])
    results |= process.report(uncached)
    print_table("Summary", ("Measure", "Result"), results.items())


if __name__ == "__main__":
    main()
