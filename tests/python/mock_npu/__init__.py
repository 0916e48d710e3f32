"""A model-written back end under the `npu` namespace, for the tests of `audit`.

Its ops have a schema and perhaps a meta kernel, but no CPU kernel. It registers rules in each way
that torch_npu does, and some have a flaw of torch_npu's. Import it in a process of its own, since
npu_ops defines the same ops.
"""

from mock_npu import ops, rules  # noqa: F401
