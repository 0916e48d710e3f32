"""The back end's audit, as a test for each op."""

from typing import Any

import pytest
import torch

import shardwise.torch

SAMPLES = {"acme.running_sum": [(torch.randn(6, 4),)]}


@pytest.mark.parametrize("case", shardwise.torch.audit_cases("examples.acme_npu", samples=SAMPLES))
def test_rule(case: Any) -> None:
    case.check(strict=True)
