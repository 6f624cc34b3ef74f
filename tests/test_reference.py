"""The reference runs' command, their summaries, and the page and verdicts made from those."""

import json
import re
import shlex
from itertools import cycle

import pytest
import tiny
from commands import wsb
from report.synthetic import hits, results, run

from benchmarks import reference
from benchmarks.results import findings, page, summary, tables
from workspacebench import Evaluation
from workspacebench.cli.main import app
from workspacebench.cli.spelling import normalized
from workspacebench.core.gate_counts import GateCounts
from workspacebench.core.results import Estimate, JudgeError, Scores
from workspacebench.families.catalog import built_in
from workspacebench.pipeline.gate import Gatekeeper
from workspacebench.report.diagnosis import diagnose

ERROR = JudgeError(
    false_pass=0.07,
    false_pass_ci95=(0, 1),
    n_wrong=9,
    false_fail=0.31,
    false_fail_ci95=(0, 1),
    n_right=9,
    source="Some set",
)
WEAK = {"status": "weak_judge", "reason": "it errs", "judge_error": ERROR}
INFO = {"portable_hash": "weights", "settings": {"tier": "quick"}, "dtype": "float32"}
RANKED = ("multihop", "typo_mt", "basic_readout_mt")


def scored(family, right, kind="tokens", config=None, **extras):
    nets = hits(right, 24) if isinstance(right, int) else right
    extras = {"floors": {"shuffled": Scores(value=0.0, net=0.0)}} | extras
    return results(family, nets, kind=kind, extras=extras, config=config)


def prose(family, right, **extras):
    return scored(family, right, "samples", **extras)


@pytest.fixture
def summarized(tmp_path):
    """Through the file, as the page gets it."""

    def summarized(**scores):
        made = summary.summarize(run(tmp_path / "run", scores, **INFO), tmp_path / "fits")
        summary.write(tmp_path / "summary.jsonl", made)
        return summary.read(tmp_path / "summary.jsonl")

    return summarized


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "DOCS", tmp_path / "docs")
    monkeypatch.setattr(page, "figures", lambda *_: {})  # drawing starts a process
    return tmp_path / "docs"


def test_the_committed_page_is_that_of_the_committed_summaries():
    summaries = summary.read_all(reference.MODELS, reference.DOCS)
    assert page.text(reference.MODELS, summaries) == (reference.DOCS / "results.md").read_text()
    for size, each in summaries.items():
        assert each.header.model == reference.MODELS[size]
        assert {entry.results.config.split for entry in each.scores.entries} == {"test"}


def test_the_steps_give_every_reader_every_family_in_well_formed_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "_left_by", lambda *_: "poetry")
    covered = {}
    for step, (command, readers, *rest) in reference.STEPS.items():
        for words in reference.commands(step, reference.Options(tmp_path)):
            app.parse_args(normalized(words), exit_on_error=False, print_error=False)
        for reader in readers.split(",") if command == "run" and step[:2] != "3B" else ():
            covered.setdefault((step[:4], reader), set()).update(rest[0].split(","))
    assert len(covered) == 13 + 5
    assert all(set(built_in()) - each <= {"jlens_concept_pr"} for each in covered.values())


def test_steps_accumulate_in_one_folder_and_reuse_a_fit(tmp_path, docs, monkeypatch, no_page):
    for step in ("_check_answers", "_fill_own_gold"):  # a random model answers nothing
        monkeypatch.setattr(Gatekeeper, step, lambda *_: None)
    ran = []
    steps = {
        "S-lenses": ("run", "logit,jlens", "typo_mt"),
        "S-broken": ("run", "logit", "no_such_family"),
        "S-prose": ("run", "jlens,patchscopes", "typo", "--opt patchscopes.max_tokens=2"),
    }
    monkeypatch.setattr(reference, "wsb", lambda words: ran.append(words[0]) or wsb(*words).code)
    monkeypatch.setattr(reference, "STEPS", steps)
    monkeypatch.setattr(reference, "MODELS", {"S": tiny.save(tmp_path / "tiny")})
    monkeypatch.setattr(reference, "FITS", {"S": {"jlens": "--opt prompts=3 --opt tokens=24"}})
    monkeypatch.setattr(reference, "RUN", "--split test --tier quick --judge match --no-floors")
    assert reference.main(["--work", str(tmp_path / "work")]) == 2
    assert ran == ["fit", "run", "run", "run"]
    found = summary.read(docs / "results" / "S.jsonl")
    assert {(entry.reader, entry.family) for entry in found.scores.entries} == {
        ("logit", "typo_mt"),
        ("jlens", "typo_mt"),
        ("jlens", "typo"),
        ("patchscopes", "typo"),
    }
    assert found.header.readers["jlens"].minutes > 0 == found.header.readers["logit"].minutes
    whole = Evaluation.load(tmp_path / "work" / "S")
    assert found.scores.overall("jlens") == whole.overall("jlens")
    assert found.scores.compare("jlens", "logit").text == whole.compare("jlens", "logit").text
    for entry in found.scores.entries:
        assert diagnose(entry).label == diagnose(whole.entry(entry.reader, entry.family)).label


def test_a_reader_from_before_rl_is_not_charged_for_it(tmp_path, summarized):
    (tmp_path / "fits" / "nla").mkdir(parents=True)
    fit = {"seconds": 60, "seconds_in_all": 7200, "stages": {"rl": {"seconds": 1800}}}
    (tmp_path / "fits" / "nla" / "fit.json").write_text(json.dumps(fit))
    found = summarized(**{name: [prose("typo_mt", 3)] for name in ("nla", "nla-sft", "mine")})
    minutes = {name: about.minutes for name, about in found.header.readers.items()}
    assert minutes == {"nla": 120, "nla-sft": 90, "mine": None}


@pytest.mark.parametrize(
    ("lens", "readers", "verdict"),
    [
        (0, [15], "holds"),
        (0, [0], "does not hold at this size"),
        (15, [2], "does not hold at this size"),
        (0, [4], "is undecided"),
        (0, [6], "holds"),
        (0, [6, 0, 0], "is undecided"),  # the same lead, as the best of three
        ([-0.5] * 24, [0], "is undecided"),  # ahead of the lens, but at 0
    ],
)
def test_a_lead_needs_a_net_above_zero_and_survives_correction(summarized, lens, readers, verdict):
    others = {f"prose{n}": [prose("typo_mt", right)] for n, right in enumerate(readers)}
    found = summarized(jlens=[scored("typo_mt", lens)], **others)
    assert findings.beats_the_lens(found, findings.COMPOUND).label == f"it {verdict}"
    assert findings.beats_the_lens(found, findings.ORDER) is None


def test_a_weak_judge_decides_only_where_no_other_can_and_is_named(summarized):
    weak = ("relational_multihop", "conjunctive_association")
    found = summarized(
        jlens=[scored(family, 0) for family in (*weak, "typo_mt")],
        selfie=[*(prose(family, 20, **WEAK) for family in weak), prose("typo_mt", 0)],
    )
    order, compound = (
        findings.beats_the_lens(found, each) for each in (findings.ORDER, findings.COMPOUND)
    )
    assert order.label == "no result, as the judge is weak; by that judge it holds"
    assert compound.label == "it does not hold at this size"
    assert "Neither clears 0" in compound.evidence and "keeps out 1 family" in compound.evidence
    text = page.text({"S": "org/tiny"}, {"S": found})
    assert "| match | all_choices | 7% | 31% | Some set |" in text


@pytest.mark.parametrize(
    ("oracle", "verdict"), [(1, "holds"), (11, "is undecided"), (24, "does not hold at this size")]
)
def test_the_nla_must_hallucinate_more_than_every_other_reader(summarized, oracle, verdict):
    rates = {"nla": 12, "nla-sft": 24, "oracle": oracle, "selfie": 0}
    found = summarized(**{r: [prose("hallucination", n, **WEAK)] for r, n in rates.items()})
    finding = findings.nla_hallucinates_most(found)
    assert (finding.verdict, finding.weak) == (verdict, True)
    assert tables.judge_errors([finding]).grid()[1][2:4] == ["31%", "7%"]  # it misses false ones


def on_rungs(family, *rungs):
    made = scored(family, 0)
    rows = [row.model_copy(update={"rung": rung}) for row, rung in zip(made.rows, cycle(rungs))]
    return made.model_copy(update={"rows": tuple(rows)})


def coverage_of(found):
    return [int(row[1]) for row in tables.coverage({"S": found}).grid()[1:]]


def test_coverage_tells_easy_items_and_golds_that_the_words_give_away(summarized):
    given_away = {"present": 0.9, "present_ci95": (0.8, 1.0), "present_gain_ci95": (-0.1, 0.2)}
    own = [scored("typo", 0, **given_away), on_rungs("poetry", 3), on_rungs("multihop", 3, 1)]
    assert coverage_of(summarized(jlens=own)) == [3, 3, 1, 1, 0, 0]


def test_the_tables_and_the_heat_map_tell_a_zero_from_no_result(summarized):
    gain = {"prompt_only": Estimate(value=0.5, ci95=(0.2, 0.9))}
    there = {"present": 0.9, "present_ci95": (0.8, 1.0), "present_gain_ci95": (0.5, 1.0)}
    gate = GateCounts(candidates=99, tried=80, passed=3, kept=3, dropped={"wrong_answer": 77})
    found = summarized(
        jlens=[
            *(scored(family, 18 * (family == "multihop")) for family in RANKED),
            scored("typo", 0, **there),
            scored("poetry", hits(1, 3), gate=gate),
        ],
        selfie=[prose("multihop", 6, **WEAK), *(prose(f, 12, gain_over=gain) for f in RANKED[1:])],
        begun=[scored("typo_mt", 24)],
    )
    header, *rows = tables.leaderboard(found, tables.ranking(found)).grid()
    assert header[1:3] == ["net on 2 families", "net on 3 families"]
    assert [[row[0], row[1][:3], row[2][:4], row[3]] for row in rows] == [
        ["selfie", ".50", "(.42", "2 of 2"],
        ["jlens", ".00", ".25 ", "1 of 4"],
        ["begun", "not", "not ", "1 of 1"],
    ]
    assert tables.phrases(found).records()[0]["over prompt only"] == "+.50 [.29, .78]"
    assert tables.diagnoses(found).grid()[1:] == [
        ["model cannot do the task", "poetry 3/80"],
        ["there, and missed", "typo"],
    ]
    assert coverage_of(found) == [4, 4, 0, 1, 1, 3]
    cells = page.figures("S", found)["S-net-and-present.svg"].spec["datasets"]["rows"]
    shown = {(c["reader"], c["family"]): (c["label"], c.get("x")) for c in cells}
    assert shown["(present)", "typo"] == (".90", 0.9) and shown["jlens", "typo"] == (".00†", 0)
    assert shown["selfie", "typo"] == ("not run", None)
    assert shown["selfie", "multihop"] == ("(.25)", None)


@pytest.mark.parametrize(
    ("families", "said"),
    [
        (["typo"], ["only on typo"]),
        ([family for family in built_in() if family != "poetry"], ["on all but poetry"]),
        (built_in(), []),
    ],
)
def test_the_page_names_the_families_that_a_model_lacks(summarized, docs, families, said):
    text = page.text({}, {"S": summarized(jlens=[scored(family, 6) for family in families])})
    assert re.findall(r"It has been run (.*?)\.", text) == said


@pytest.fixture
def adding(tmp_path, docs, capsys):
    """Publishes a reference run, and then adds a reader as the page says to."""
    work = ["--work", str(tmp_path / "work")]
    run(tmp_path / "work" / "360M", {"jlens": [scored(f, 6) for f in RANKED]}, **INFO)
    assert reference.main(["page", *work]) == 0
    (line,) = re.findall(r"^python -m benchmarks.reference (.*)", page_in(docs), re.MULTILINE)

    def adding(name="mine", families=RANKED, config=None, **info):
        own = [scored(family, 12, config=config) for family in families]
        folder = run(tmp_path / "my-run", {name: own}, **INFO | info)
        code = reference.main(shlex.split(line.replace("my-run", str(folder))))
        return code, capsys.readouterr().err, work

    return adding


def page_in(docs):
    return (docs / "results.md").read_text()


def test_an_added_reader_is_ranked_and_stays_while_the_items_do(adding, docs, tmp_path):
    code, _, work = adding(dtype="bfloat16", config={"model": "/a/copy"})
    assert code == 0 and "SmolLM2-1.7B-Instruct and SmolLM3-3B have not been run" in page_in(docs)
    assert reference.main(["page", *work]) == 0
    assert page_in(docs).index("| mine (added) | .50 [") < page_in(docs).index("| jlens | .25 [")
    other = [scored(family, 6, config={"bank_hash": "new"}) for family in RANKED]
    run(tmp_path / "work" / "360M", {"jlens": other}, **INFO)
    assert reference.main(["page", *work]) == 0 and "(added)" not in page_in(docs)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"config": {"bank_hash": "x"}}, "other items"),
        ({"config": {"split": "dev"}}, "another split"),
        ({"config": {"judge": "local"}}, "another judge"),
        ({"config": {"prompt_version": "9"}}, "another version of the judge"),
        ({"settings": {"tier": "full"}}, "its tier is full"),
        ({"portable_hash": "tuned"}, "no leaderboard is of these weights"),
        ({"families": RANKED[1:]}, "was not run on multihop"),
        ({"name": "jlens"}, "label yours"),
    ],
)
def test_a_run_that_does_not_compare_is_refused(adding, docs, change, cause):
    before = page_in(docs)
    code, said, _ = adding(**change)
    assert code == 2 and cause in said and page_in(docs) == before
