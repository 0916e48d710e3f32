from collections.abc import Callable

VERSION: str

class Error(ValueError): ...

# It is given the call, then each input's and each output's float64 values, to fill in place.
_Kernel = Callable[[str, list[bytearray | None], list[bytearray | None]], None]
_Text = Callable[[str], str]

class Service:
    def __init__(self) -> None: ...
    def ask(self, command: str, description: str, options: str, kernel: _Kernel | None) -> str: ...
    def load_rules(self, file: bytes, name: str) -> None: ...
    def define(
        self, entry: str, outputs: _Text | None, rule: _Text | None, kernel: _Kernel | None
    ) -> None: ...
