from collections.abc import Callable

from shardwise._call import Call

VERSION: str

class Error(ValueError): ...

# It is given the call, then each input's and each output's float64 values, to fill in place.
_Kernel = Callable[[Call, list[bytearray | None], list[bytearray | None]], None]
# It is given the call, and the rest of the question as a JSON object or as nothing.
_Text = Callable[[Call, str], str]
# It is given the elapsed seconds, the cost and the lower bound, and says whether to stop.
_Progress = Callable[[float, float | None, float], bool]

class Service:
    def __init__(self) -> None: ...
    def ask(self, command: str, description: str, options: str) -> str: ...
    def ask_at_length(
        self,
        command: str,
        description: str,
        options: str,
        kernel: _Kernel | None,
        on_progress: _Progress | None,
    ) -> str: ...
    def clear_cache(self) -> None: ...
    def load_rules(self, file: bytes, name: str) -> None: ...
    def define(
        self, entry: str, outputs: _Text | None, rule: _Text | None, kernel: _Kernel | None
    ) -> None: ...
