"""A small back end, as docs/back-ends.md audits it. Importing it registers its ops and rules."""

from . import ops, rules  # noqa: F401
