"""What neither the compiler nor the linker reports."""

import re
from collections import defaultdict

from conftest import ROOT


def test_no_two_headers_define_a_type_of_one_name():
    """The linker would keep one type's inline functions, and silently use them for both."""
    homes = defaultdict(list)
    for folder in ("api", "cli", "engine", "examples", "moe", "rules", "tests"):
        for header in (ROOT / folder).rglob("*.h"):
            if header.is_relative_to(ROOT / "tests/released"):
                continue
            text = header.read_text()
            space = re.search(r"^namespace (\S+) \{", text, re.MULTILINE)
            for name in re.findall(r"^(?:struct|class|enum class) (\w+)[^;\n]*\{", text, re.M):
                homes[space and space[1], name].append(str(header.relative_to(ROOT)))
    assert len(homes) > 100
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
