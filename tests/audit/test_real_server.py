"""The auditor's loop against llama.cpp's real server, which enforces the schema of each turn."""

import pytest
from audit.staged import audited, trials
from judges import test_llama_server as llama

pytestmark = llama.pytestmark
url = llama.url


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("WSB_JUDGE_KEY", llama.KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_a_model_that_writes_nonsense_is_told_so_and_still_answers(run, url, knowing):
    """Every string that this model writes is "Peru"."""
    audit = audited(run, url, auditor="openai/tiny", readers=[knowing], limit=2, calls=1)
    assert [trial.whole for trial in trials(audit)] == [True, True]
    for trial in trials(audit):
        (step,) = trial.episodes["own"].steps
        assert step.error.startswith('cannot read "Peru" in `positions`')
        assert trial.episodes["own"].budget_spent and trial.episodes["alone"].notes == "Peru"
        assert trial.episodes["own"] == trial.episodes["other"]
