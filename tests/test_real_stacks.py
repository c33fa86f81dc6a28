import pytest

from support.real_apps.comparison import APPS, compare


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("app", APPS)
def test_app_with_no_hooks_does_and_reports_the_same_as_with_reforks_off(app, capsys):
    seen = list(compare(app))
    with capsys.disabled():
        print("", app, *seen, sep="\n  ")
    assert any(line.startswith("generation 3:") for line in seen)
