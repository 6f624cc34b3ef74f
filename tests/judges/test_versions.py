"""A judge's declared version stands for fixed verdicts.

Cached verdicts and measured error rates are filed under that version, so they would outlive a
change that kept it. The questions are the calibration cases, whose wording is varied on purpose.
"""

import re
from dataclasses import astuple
from functools import cache

import numpy as np
import pytest

from workspacebench.core.seeds import digest, seed_for
from workspacebench.judges.calibration.cases import RULES, cases
from workspacebench.judges.local import LocalJudge
from workspacebench.judges.local.steps import Inference
from workspacebench.judges.local.thresholds import THRESHOLDS
from workspacebench.judges.match import MatchJudge

VERDICTS_BY_VERSION = {
    "match-2": "5e6bbdb7a6b34f62",
    "local-5-match-2": "7b278634bff68f8d",
}
CHANGED = (
    "The verdicts of {version} now hash to {found}. If you changed the judge, raise VERSION in"
    " {file}, enter the new version in VERDICTS_BY_VERSION, and measure its error again. If you"
    " changed only the calibration cases, replace the hash."
)


@cache
def random_vector(letters):
    return np.random.default_rng(seed_for(letters)).normal(size=64)


def embedding(text):
    """Texts that share runs of three letters lie close together."""
    padded = f"  {text.lower()} "
    total = sum(random_vector(padded[start : start + 3]) for start in range(len(padded) - 2))
    # In 256ths, so that every cosine is exact in float32, on any machine.
    return (np.round(256 * total / np.linalg.norm(total)) / 256).astype(np.float32)


def inference(premise, hypothesis):
    """Entailed by the share of its words that the premise has, and contradicted by the rest."""
    given, claimed = (set(re.findall(r"\w+", text.lower())) for text in (premise, hypothesis))
    shared = len(given & claimed) / max(len(claimed), 1)
    return Inference(shared, 1 - shared)


def stand_in_models(_judge, role, inputs):
    if role == "embedding":
        return [embedding(text) for text in inputs]
    return [inference(*pair) for pair in inputs]


def decided(verdict):
    picks = [astuple(pick) for pick in verdict.picks]
    return [picks, verdict.label, verdict.grade, verdict.concepts, verdict.overlap]


@pytest.mark.parametrize(
    ("judge", "file", "settings"),
    [(MatchJudge(), "judges/match.py", ()), (LocalJudge(), "judges/local/judge.py", THRESHOLDS)],
    ids=["match", "local"],
)
def test_a_version_gives_the_verdicts_that_it_always_gave(judge, file, settings, monkeypatch):
    monkeypatch.setattr(LocalJudge, "_run", stand_in_models)
    asked = [case for rule in RULES for split in ("test", "tuning") for case in cases(rule, split)]
    verdicts = judge.answer([case.question for case in asked])
    found = digest(settings, [verdict and decided(verdict) for verdict in verdicts])
    version = judge.describe()["prompt_version"]
    message = CHANGED.format(version=version, found=found, file=file)
    assert found == VERDICTS_BY_VERSION.get(version), message
