"""docs/results.md and its figures. No sentence that is written out here states a result."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from benchmarks.results import findings, tables
from benchmarks.results.findings import Finding
from benchmarks.results.summary import Summary
from workspacebench.core.errors import BenchError
from workspacebench.families.catalog import built_in
from workspacebench.report import audit_tables, charts, drawing, formats
from workspacebench.report.aggregate import other_judge_version
from workspacebench.report.wording import SPLITS, figure, listing
from workspacebench.store.files import write_text

_OPENING = """\
<!-- Generated from docs/results/ by `python -m benchmarks.reference page`. -->

# Reference results

These are the built-in [readers'](readers.md) scores on small models. `make reference` repeats \
[the runs](../benchmarks/reference.py). **No figure is comparable with the published \
WorkspaceBench's:** the models, items and judge all differ, and our readers had little training.
"""
_KEY = """\
Scores are [`net`](scores.md#net), with 95% intervals. † marks one that does not clear its \
[floors](scores.md#floors). **A figure in ( ) rests on a [weak judge](judges.md#measured-error), \
and is no result.** [`present`](present.md) says whether the thought was there to be read, and a \
[diagnosis](scores.md#diagnosis) why it was not.
"""
_FINDINGS = f"""\
## The published findings

The published benchmark has two, each in two parts. A lead *holds* if the paired interval and the \
reader's own net clear 0, with p at most .05. It *does not hold* if every interval rules out a \
lead of {figure(findings.MARGIN)}. The `-sft` checkpoints are not tested.
"""
_CLAIMS: Mapping[str, Callable[[Summary], Finding | None]] = {
    "1a. Multi-token readers beat the J-lens on order": partial(
        findings.beats_the_lens, families=findings.ORDER
    ),
    "1b. They beat it on compound content": partial(
        findings.beats_the_lens, families=findings.COMPOUND
    ),
    "2a. The NLA surfaces much: more than the J-lens": findings.nla_surfaces_more,
    "2b. The NLA hallucinates most": findings.nla_hallucinates_most,
}
_ADDING = """\
## Add your reader

Run [your reader](your-reader.md) on a model above, with a label. The gate's decisions ship with \
the package, so a run without `--regate` gets the same items. Then, in a clone, merge it into the \
summary and this page:

```sh
wsb run --model {model} --split test --tier quick --reader mine=my_reader.py:MyReader --out my-run
python -m benchmarks.reference add --run my-run
```

It refuses a run with another model, judge or items, or without the ranked families.
"""


def _claims(summaries: Mapping[str, Summary]) -> Iterator[str]:
    tested: list[Finding] = []
    for claim, test in _CLAIMS.items():
        found = {size: each for size, summary in summaries.items() if (each := test(summary))}
        lines = [f"- **{size}: {each.label}.** {each.evidence}" for size, each in found.items()]
        yield f"**{claim}.**" + "\n".join(["\n", *lines] if lines else [" Not tested."]) + "\n"
        tested += found.values()
    if errors := tables.judge_errors(tested):
        yield formats.markdown(errors)


def _oracle(summary: Summary) -> Iterator[str]:
    families = [f for f, group in summary.scores.groups.items() if group == "basic_multi_token"]
    lines = [
        f"- **The Oracle Lens's lead over {rival} on the multi-token families: {each.label}.**"
        f" {each.evidence}"
        for rival in ("patchscopes", findings.LENS)
        if (each := findings.lead(summary, ["oracle"], rival, families))
    ]
    if lines:
        yield "\n".join(lines) + "\n"


def _audits(summary: Summary) -> Iterator[str]:
    for audit in summary.header.audits:
        families = dict.fromkeys(family for score in audit.scores for family in score.families)
        if families:
            opening = f"In an [audit](audit.md) of {listing(families)}, the auditor was"
            sentences = map(audit_tables.finding, audit.scores)
            yield " ".join([f"{opening} `{audit.auditor}`.", *sentences]) + "\n"


def _conditions(summary: Summary) -> str:
    header, scores = summary.header, summary.scores
    splits = dict.fromkeys(SPLITS[entry.results.config.split] for entry in scores.entries)
    judges = dict.fromkeys(f"`{entry.judge}`" for entry in scores.entries)
    text = f"Release {header.release}, in {header.dtype}: {listing(splits)}, {header.tier} tier,"
    text += f" judge {listing(judges)}."
    if header.tier == "quick":
        text += " In that tier a phrase reader gets at most three layers and two positions of an"
        text += " item, and a lens gets them all."
    if unrun := [family for family in built_in() if family not in scores.families]:
        few = len(scores.families) < len(unrun)
        which = f"only on {listing(scores.families)}" if few else f"on all but {listing(unrun)}"
        text += f" **It has been run {which}.**"
    if any(other_judge_version(e, scores.family_entries(e.family)[0]) for e in scores.entries):
        text += " **Its readers were scored by different versions of the judge.**"
    return text + "\n"


def figures(size: str, summary: Summary) -> dict[str, charts.Figure]:
    """By the name of the file."""
    ranked = tables.ranking(summary)
    drawn = [
        charts.beside_present(summary.scores),
        charts.net_and_hallucination(summary.scores, ranked) if ranked else None,
    ]
    return {f"{size}-{each.name}.svg": each for each in drawn if each}


def _model(size: str, summary: Summary) -> Iterator[str]:
    yield f"## {summary.header.model.rpartition('/')[2]}\n\n{_conditions(summary)}"
    if ranked := tables.ranking(summary):
        yield formats.markdown(tables.leaderboard(summary, ranked))
    for name, each in figures(size, summary).items():
        yield f"![{each.name.replace('-', ' ')}, at {size}](results/{name})\n"
    for table in (tables.diagnoses(summary), tables.phrases(summary)):
        if table:
            yield formats.markdown(table)
    yield from _oracle(summary)
    yield from _audits(summary)


def text(models: Mapping[str, str], summaries: Mapping[str, Summary]) -> str:
    parts = [_OPENING]
    if absent := [
        name.rpartition("/")[2] for size, name in models.items() if size not in summaries
    ]:
        parts.append(f"{listing(absent)} {'have' if absent[1:] else 'has'} not been run.\n")
    if summaries:
        parts += [_KEY, _FINDINGS, *_claims(summaries)]
        parts += [part for size, summary in summaries.items() for part in _model(size, summary)]
        parts += ["## Coverage\n", formats.markdown(tables.coverage(summaries))]
        parts.append(_ADDING.format(model=next(iter(summaries.values())).header.model))
    return "\n".join(parts)


def write(models: Mapping[str, str], summaries: Mapping[str, Summary], docs: Path) -> None:
    wanted = {k: v for size, each in summaries.items() for k, v in figures(size, each).items()}
    drawings = dict(zip(wanted, drawing.draw([each.spec for each in wanted.values()]), strict=True))
    if failures := drawing.failures(drawings.items()):
        raise BenchError(failures[0])
    for stale in (docs / "results").glob("*.svg"):
        stale.unlink()
    for name, drawn in drawings.items():
        write_text(docs / "results" / name, drawn.files["svg"].decode())
    write_text(docs / "results.md", text(models, summaries))
