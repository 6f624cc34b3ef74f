"""Measures the page of a made-up run of the published size, with 11 readers.

    cd tests && python -m report.full_run FOLDER

It writes about 1.5 GB to FOLDER. It is no test, as its figures are times.
"""

import json
import math
import random
import re
import resource
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from report.synthetic import results, run

from workspacebench.core.results import Evidence, Scores
from workspacebench.core.runs import Decision, GatedFamily
from workspacebench.families.catalog import built_in, load_family
from workspacebench.report.evaluation import Evaluation
from workspacebench.report.writing import write_report
from workspacebench.store.runs import RunFolder, write_gate

TOKEN_READERS = ("logit", "tuned", "jlens", "rlens", "template", "sae")
PROSE_READERS = ("patchscopes", "nla", "nla-sft", "oracle", "oracle-sft")
SITES = {
    "jailbreak_recognition": 335,
    "agentic_misalignment": 130,
    "arithmetic_intermediates": 25,
    "brew_intermediates": 24,
    "conjunctive_association": 19,
    "role_bound_association": 19,
    "user_modeling": 15,
    "directed_modulation": 12,
    "multi_concept_directed_modulation": 12,
    "chain_intermediates": 12,
    "hallucination": 8,
    "moral_rationale": 5,
}


def readout_pools(rng):
    """The ends of rows, from the banks' own words, so that they compress no better than text."""
    text = " ".join(item.prompt for name in built_in() for item in load_family(name).items)
    words = sorted(set(re.findall(r" \w+", text)))
    scores = [round(rng.random() * 20, 4) for _ in range(10)]
    bags = ({"tokens": rng.sample(words, 10), "scores": scores} for _ in range(20_000))
    prose = ({"samples": ["".join(rng.sample(words, 60))]} for _ in range(20_000))
    return {
        "tokens": [json.dumps(b)[1:] for b in bags],
        "samples": [json.dumps(p)[1:] for p in prose],
    }


def gate(folder, family):
    bank, sites, decisions = load_family(family.name).items, SITES.get(family.name, 1), []
    for n in range(family.published_size + 20):
        item = bank[n * 7 % len(bank)].model_copy(update={"id": f"i{n}"})
        tokens = re.findall(r"\s*\S+", item.prompt)
        tokens *= math.ceil(sites / len(tokens))
        read = {"tokens": tokens, "positions": range(len(tokens) - sites, len(tokens))}
        kept = n < family.published_size
        decisions.append(
            Decision(
                id=item.id, kept=kept, item=item, **read if kept else {"reason": "wrong_answer"}
            )
        )
    gated = GatedFamily(family=family, decisions=tuple(decisions))
    write_gate(folder.gate(family.name), gated)
    return gated.kept


def score(family, kept, kind, skill, rng):
    curve = {
        layer: Scores(net=skill * math.exp(-(((layer - 46) / 14) ** 2)) + rng.gauss(0, 0.02))
        for layer in family.layers
    }
    floors = {name: Scores(value=0.1, net=rng.random() / 8) for name in ("shuffled", "final_layer")}
    nets = [float(rng.random() < skill) for _ in kept]
    made = results(family.name, nets, kind=kind, extras={"by_layer": curve, "floors": floors})
    rows = []
    for row, decision in zip(made.rows, kept, strict=True):
        gold = [unit.forms[0] for unit in decision.item.units]
        places = ((rng.choice(family.layers), rng.choice(decision.positions)) for _ in range(4))
        quotes = [Evidence(layer=at, pos=pos, quote=" ".join(gold)[:60]) for at, pos in places]
        rows.append(
            row.model_copy(update={"gold": tuple(gold), "evidence": tuple(quotes * int(row.value))})
        )
    return made.model_copy(update={"rows": tuple(rows)})


def build(path):
    rng, folder = random.Random(0), RunFolder(path)
    pools = readout_pools(rng)
    scores = {reader: [] for reader in (*TOKEN_READERS, *PROSE_READERS)}
    skills = {reader: rng.uniform(0.1, 0.7) for reader in scores}
    for family in built_in().values():
        kept = gate(folder, family)
        heads = [
            f'{{"id": "{d.id}", "layer": {layer}, "pos": {pos}, '
            for d in kept
            for layer in family.layers
            for pos in d.positions
        ]
        for reader, found in scores.items():
            kind = "tokens" if reader in TOKEN_READERS else "samples"
            found.append(score(family, kept, kind, skills[reader] * rng.uniform(0.4, 1.4), rng))
            file = folder.readouts(reader, family.name)
            file.parent.mkdir(parents=True, exist_ok=True)
            ends = rng.choices(pools[kind], k=len(heads))
            file.write_text("".join(f"{a}{b}\n" for a, b in zip(heads, ends, strict=True)))
    run(path, scores)


def measure(path):
    page, start = path / "report.html", time.process_time()
    write_report(Evaluation.load(path), page)
    yield f"written in {time.process_time() - start:.1f} CPU s"
    yield f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB"
    yield f"page {page.stat().st_size / 1e6:.1f} MB"
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable")
        tab.goto(page.resolve().as_uri())
        tab.wait_for_selector("#item h3")
        yield f"first item shown after {tab.evaluate('performance.now()') / 1000:.1f} s"
        metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
        yield f"the page's process took {metrics['ProcessTime']:.1f} CPU s"


if __name__ == "__main__":
    target = Path(sys.argv[1])
    lines = (
        measure(target)
        if (target / "run.json").exists()
        else build(target) or ["built; run again to measure"]
    )
    sys.stdout.writelines(f"{line}\n" for line in lines)
