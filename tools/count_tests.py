"""Prints `N passed, N failed` for a folder of Bazel event files and pytest JUnit files.

Usage: count_tests.py FOLDER STATUS, where STATUS is not 0 if a runner failed.
"""

import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

OUTCOMES = ("failed", "passed", "skipped")


def count_log(log: str, succeeded: bool) -> Counter[str]:
    """Counts the cases in a log of Catch2 or `shardwise test`. Any other program is one case."""
    counts: Counter[str] = Counter()
    if match := re.search(r"^All tests passed \(.* in (\d+) test cases?\)", log, re.MULTILINE):
        counts["passed"] = int(match[1])
    elif match := re.search(r"^test cases:.*", log, re.MULTILINE):
        for number, outcome in re.findall(r"(\d+) (passed|failed|skipped)(?! as)", match[0]):
            counts[outcome] = int(number)
    elif match := re.search(r"^(\d+) passed, (\d+) failed$", log, re.MULTILINE):
        counts.update(passed=int(match[1]), failed=int(match[2]))
    elif succeeded:
        counts["passed"] = 1
    # A crash or a leak fails the program without failing a case.
    if not succeeded and not counts["failed"]:
        counts["failed"] = 1
    return counts


def bazel_results(events: Path) -> Iterator[tuple[str, Counter[str]]]:
    """Yields the name and the counts of each test program, or shard of one, that ran."""
    for line in events.read_text().splitlines():
        event = json.loads(line)
        if result := event.get("testResult"):
            test = event["id"]["testResult"]
            log = "".join(
                Path(unquote(urlparse(output["uri"]).path)).read_text(errors="replace")
                for output in result.get("testActionOutput", [])
                if output["name"] == "test.log"
            )
            yield f"{test['label']} {test['shard']}", count_log(log, result["status"] == "PASSED")


def count_bazel(folder: Path) -> Counter[str]:
    """Counts each test program once, by its worst result in any configuration."""
    worst: dict[str, Counter[str]] = {}
    for events in sorted(folder.glob("*.json")):
        for name, counts in bazel_results(events):
            if name not in worst or counts["failed"] > worst[name]["failed"]:
                worst[name] = counts
    return sum(worst.values(), Counter())


def count_pytest(folder: Path) -> Counter[str]:
    """Counts each case once: it fails if it does in any environment, and else passes if it ran."""
    outcomes = defaultdict(set)
    for report in folder.glob("*.xml"):
        for case in ElementTree.parse(report).iter("testcase"):
            tags = {child.tag for child in case}
            outcome = "skipped" if "skipped" in tags else "passed"
            name = case.get("classname"), case.get("name")
            outcomes[name].add("failed" if tags & {"failure", "error"} else outcome)
    return Counter(min(each, key=OUTCOMES.index) for each in outcomes.values())


def main() -> int:
    folder, runner_failed = Path(sys.argv[1]), sys.argv[2] != "0"
    counts = count_bazel(folder) + count_pytest(folder)
    # A build error fails no case, but must not read as success.
    failed = max(counts["failed"], int(runner_failed))
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {failed} failed{skipped}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
