import pytest

from support.real_apps.unmodified import APPS, exercise


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("app", APPS)
def test_unmodified_app_serves_logins_writes_and_uploads_through_three_generations(app, capsys):
    seen = list(exercise(app))
    with capsys.disabled():
        print("", app, *seen, sep="\n  ")
    assert any(line.startswith("generation 3:") for line in seen)
