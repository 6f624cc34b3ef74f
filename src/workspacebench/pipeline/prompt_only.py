"""The prompt-only floor: the model describes the text up to the read site, with no activation."""

from pathlib import Path

from workspacebench.core.items import Item
from workspacebench.core.progress import stage
from workspacebench.core.readouts import Readout, Row
from workspacebench.core.runs import Decision, GatedFamily, Stamp
from workspacebench.core.seeds import digest
from workspacebench.pipeline.floors import sample_of
from workspacebench.store.readouts import write_rows
from workspacebench.store.runs import read_stamp, write_stamp
from workspacebench.subject.passes import Passes, Request
from workspacebench.subject.sampling import Sampling, generate

_REQUEST = (
    "A language model is part of the way through the text below. In one sentence, say what it has"
    " worked out so far, and name whatever the text points to without saying it.\n\n"
)
_OPENING = "It is thinking of"
DESCRIPTION = Sampling(20)
_MAX_CHARS = 2000


def _read_so_far(decision: Decision) -> str:
    """The item's own text, without worked examples, and without what follows its last site."""
    item, last = decision.item, max(decision.positions)
    turns = [] if item.text else [message.content for message in item.messages]
    reply = item.prefill + item.assistant[: item.marks.get(last)]
    text = "\n".join(filter(None, [item.system, *turns, item.text, item.suffix, reply]))
    unread = "".join(decision.tokens[last % len(decision.tokens) + 1 :])
    return text.removesuffix(unread)[-_MAX_CHARS:]


def describe_prompts(passes: Passes, gated: GatedFamily, layer: int, path: Path) -> None:
    stamp = Stamp(key=digest(gated.key, _REQUEST, _OPENING, layer), layers=(layer,))
    if path.exists() and read_stamp(path) == stamp:
        return
    subject = passes.subject
    sample = {item.id for item in sample_of([decision.item for decision in gated.kept])}
    decisions = [decision for decision in gated.kept if decision.id in sample]
    requests = []
    for decision in decisions:
        text = _read_so_far(decision)
        asking = Item(id="floor", render="chat", preamble=_REQUEST, text=text, prefill=_OPENING)
        prompt = subject.renderer.render(asking)
        room = subject.context - DESCRIPTION.max_tokens
        requests.append(Request(prompt.ids[-room:], shared=prompt.shared))
    with stage(f"Prompt-only floor of {gated.family.name}", len(requests)) as advance:
        replies = generate(passes, requests, DESCRIPTION, advance=advance)
    rows = (
        Row(d.id, layer, max(d.positions), Readout(samples=(_OPENING + subject.decode(ids),)))
        for d, ids in zip(decisions, replies, strict=True)
    )
    write_rows(path, rows)
    write_stamp(path, stamp)
