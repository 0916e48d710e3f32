"""Rules that are registered and never run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardwise.torch.checking import internals
from shardwise.torch.checking.call import Call


def shadowed(op: Any, handler_asks_rule: bool) -> Iterator[tuple[str, str]]:
    """Each of the user's registrations that another one hides, with the reason."""
    registrations = internals.registrations(op)
    for hidden in registrations[1 + handler_asks_rule :]:
        if not hidden.is_torchs:
            yield str(hidden), f"it never runs: {registrations[0]} takes precedence and shadows it"


def bypassed(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], calls: list[Call]
) -> Call | None:
    """The call as the user made it, if its op has a rule of theirs and never reaches DTensor."""
    for op in internals.overloads(function):
        has_rule = any(not own.is_torchs for own in internals.registrations(op))
        if has_rule and internals.decomposes(op) and all(call.op is not op for call in calls):
            call = Call(op, {**dict(zip(internals.parameters(op), args, strict=False)), **kwargs})
            if len(args) <= len(call.parameters) and call.is_accepted:
                return call
    return None
