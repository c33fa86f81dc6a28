"""A short run of scripts/chaos in every mode."""

import pytest

from conformance.subjects import MODES
from operations import chaos


@pytest.mark.parametrize("subject", MODES, ids=str)
def test_random_strikes_fail_only_the_requests_that_they_hit(subject):
    assert chaos.run(subject, count=25, seed=1).violations == []
