"""Every private name of PyTorch's that the plug-in, `export` and `apply` use is in this package.

Importing it refuses a PyTorch that lacks one of those names, before it can fail.
"""

from shardwise.torch._hooks import support

support.require_hooks()

from shardwise.torch._hooks import versions  # noqa: E402, F401

support.try_if_untested()
