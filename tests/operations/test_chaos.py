"""A short run of scripts/chaos in every mode."""

import pytest

from support import chaos
from support.conformance import MODES


@pytest.mark.parametrize("subject", MODES, ids=str)
def test_random_strikes_fail_only_the_requests_that_they_hit(subject):
    assert chaos.run(subject, count=25, seed=1).violations == []
