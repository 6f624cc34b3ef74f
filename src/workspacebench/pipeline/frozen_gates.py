"""Frozen gate decisions: those that the package ships for the reference models.

They were made once, in float32. A run on such a model takes a family's decisions from them, whole,
and so has the same items in any dtype and on any device.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workspacebench.core.family import Bank
from workspacebench.core.items import Item
from workspacebench.core.runs import Decision, GatedFamily
from workspacebench.core.seeds import digest
from workspacebench.pipeline import resuming, tiers
from workspacebench.pipeline.gate import Gatekeeper, count_in_words
from workspacebench.pipeline.settings import Selection
from workspacebench.store.files import validate
from workspacebench.store.frozen_gates import (
    FrozenDecision,
    FrozenGate,
    ModelFolder,
    model_folders,
    read_frozen_gate,
)
from workspacebench.subject import identity
from workspacebench.subject.model import Subject
from workspacebench.subject.sites import resolve

SHIPPED = Path(__file__).parent / "data" / "frozen_gates"
_AS_THEY_ARE = {"id", "reason", "answer"}
"""The fields that a `Decision` and a `FrozenDecision` have alike."""


def folder_for(subject: Subject, chosen: Selection) -> ModelFolder | None:
    """That of this very model, if the run may use it. With no weights, its commit must match."""
    if chosen.regate or not chosen.gate or chosen.bank:
        return None
    if subject.has_adapter or subject.quantisation or subject.hooks_hash or not subject.has_blocks:
        return None
    setup = identity.setup_hash(subject)
    models = {folder: folder.read_info() for folder in model_folders(SHIPPED)}
    alike = {folder: model for folder, model in models.items() if model.setup_hash == setup}
    if subject.is_weightless:
        commits = {model.revision: folder for folder, model in alike.items()}
        return commits.get(subject.revision) if subject.revision else None
    weights = {model.weights_hash: folder for folder, model in alike.items()}
    return weights.get(identity.weights_hash(subject)) if weights else None


def key_of(bank: Bank, chosen: Selection) -> str:
    """A hash of all that decides a family's items, but for the model and `--limit`."""
    return digest(resuming.items_key("", bank, replace(chosen, limit=None)), bank.family.draws)


def applicable(
    folder: ModelFolder, banks: Sequence[Bank], chosen: Selection
) -> dict[str, FrozenGate]:
    """By family, the folder's decisions that are of these very banks and settings."""
    found = {}
    for bank in banks:
        path, draws = folder.gate(bank, chosen.tier), bank.family.draws
        wants_more = draws and (chosen.limit or 0) > draws
        if bank.source == "built-in" and not wants_more and path.exists():
            frozen = read_frozen_gate(path)
            if frozen.key == key_of(bank, chosen):
                found[bank.family.name] = frozen
    return found


def kept_items(subject: Subject, bank: Bank, frozen: FrozenGate, chosen: Selection) -> list[Item]:
    """As they are read. `subject` needs no weights."""
    kept = {each.id: each for each in frozen.decisions if each.reason is None}
    used = tiers.within_limit(bank, tiers.Tier.of(chosen), kept, frozen.choice)
    return [_filled(subject, item, kept[item.id]) for item in bank.items if item.id in used]


def _filled(subject: Subject, item: Item, decision: FrozenDecision) -> Item:
    fields = item.model_dump(mode="json") | decision.filled
    if decision.reply_ids:
        fields["input_ids"] = (*subject.renderer.render(item).ids, *decision.reply_ids)
    return validate(Item, fields, f"the frozen decision on {item.id!r}")


def restore(keeper: Gatekeeper, bank: Bank, frozen: FrozenGate, chosen: Selection) -> GatedFamily:
    """A decision on each of the bank's items, as the gate made it. The model is not run."""
    subject, tried = keeper.subject, {each.id: each for each in frozen.decisions}
    kept = {item.id: item for item in kept_items(subject, bank, frozen, chosen)}

    def decision(item: Item) -> Decision:
        saved = tried.get(item.id)
        if saved is None or (saved.reason is None and item.id not in kept):
            reason = "not_tried" if saved is None else "unused"
            return Decision(id=item.id, kept=False, reason=reason, item=item)
        fields, question = saved.model_dump(include=_AS_THEY_ARE), saved.question
        fields["question"] = keeper.questions(item)[question] if type(question) is int else question
        counted = count_in_words(*saved.count, saved.alike) if saved.count else ""
        fields["detail"] = "; ".join(filter(None, [counted, saved.cause]))
        if saved.count:
            fields["n_right"], fields["n_samples"], fields["n_unfinished"] = saved.count
        if saved.reason:
            return Decision(kept=False, item=_filled(subject, item, saved), **fields)
        read = kept[item.id]
        positions = resolve(read.site or bank.family.site, subject.renderer.render(read))
        tokens = subject.tokens_of(read)
        return Decision(kept=True, item=read, tokens=tokens, positions=positions, **fields)

    # A close choice is a warning that other hardware may choose another rung, as it now cannot.
    choice = frozen.choice and frozen.choice.model_copy(update={"close": False})
    decisions = tuple(map(decision, bank.items))
    return GatedFamily(family=bank.family, frozen=frozen.hash, choice=choice, decisions=decisions)


def freeze(keeper: Gatekeeper, bank: Bank, gated: GatedFamily, chosen: Selection) -> FrozenGate:
    """The inverse of `restore`."""
    items = {item.id: item for item in bank.items}

    def frozen(decision: Decision) -> FrozenDecision:
        item, fields = items[decision.id], decision.model_dump(include=_AS_THEY_ARE)
        before, after = item.model_dump(), decision.item.model_dump()
        changed = {name for name in before if before[name] != after[name]}
        if "input_ids" in changed:
            changed.remove("input_ids")
            prompt_length = len(keeper.renderer.render(item).ids)
            fields["reply_ids"] = decision.item.input_ids[prompt_length:]
        filled = decision.item.model_dump(mode="json", include=changed, exclude_defaults=True)
        if question := decision.question:
            asked = keeper.questions(item)
            fields["question"] = asked.index(question) if question in asked else question
        if decision.n_right is not None and decision.n_samples is not None:
            count = decision.n_right, decision.n_samples, decision.n_unfinished
            alike = decision.detail.startswith(count_in_words(*count, alike=True))
            fields |= {"count": count, "alike": alike}
        return FrozenDecision(cause=decision.cause, filled=filled, **fields)

    return FrozenGate(
        key=key_of(bank, chosen),
        bank_version=bank.version,
        choice=gated.choice,
        decisions=tuple(map(frozen, gated.tried)),
    )
