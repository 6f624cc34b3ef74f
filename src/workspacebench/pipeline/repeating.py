"""`--bank RUN`: exactly the items that an earlier run kept. It needs no torch."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.family import Bank, EarlierGate
from workspacebench.core.runs import GatedFamily, RunInfo
from workspacebench.families import catalog
from workspacebench.pipeline.settings import RunSettings, Selection
from workspacebench.store.migrations import FIRST_BANK_VERSION
from workspacebench.store.runs import RunFolder, read_gate

if TYPE_CHECKING:
    from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_FIXED = ("tier", "limit", "rung", "gate_preset")
"""They chose the run's items, so they cannot be changed."""
_INHERITED = (*_FIXED, "split", "gate", "layers", "seed")


def run_at(path: Path | None) -> RunFolder | None:
    return RunFolder(path) if path and RunFolder(path).info.is_file() else None


def selection_of(run: RunFolder) -> Selection:
    """That of the run's latest command."""
    saved = run.read_info().settings
    known = {field.name: saved[field.name] for field in fields(Selection) if field.name in saved}
    try:
        return TypeAdapter(Selection).validate_python(known)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{run.info}: setting `{first['loc'][0]}`: {first['msg']}") from error


def banks_of(run: RunFolder, names: Sequence[str]) -> list[Bank]:
    """The run's families, or those of them that are named, with the items as it read them."""
    info = run.read_info()
    wanted = [catalog.name_of(name) for name in catalog.expand(names, info.families)]
    held = [name for name in info.families if name in wanted or not wanted]
    if not held:
        raise unknown(f"family of {run.path}:", wanted[0] if wanted else "", info.families)
    if absent := [name for name in wanted if name not in held]:
        logger.warning("%s: holds no %s", run.path, ", ".join(absent))
    return [_bank_of(run, info, name) for name in held]


def _bank_of(run: RunFolder, info: RunInfo, name: str) -> Bank:
    path = run.gate(name)
    if not path.exists():
        raise InputError(f"{run.path}: it has no {path.relative_to(run.path)}; finish that run")
    gated = read_gate(path)
    was_built_in = name in catalog.built_in() and not info.settings.get("bank")
    return Bank(
        gated.family,
        tuple(decision.item for decision in gated.decisions),
        str(path),
        version=gated.bank_version or (FIRST_BANK_VERSION if was_built_in else ""),
        split=gated.split,
        earlier=EarlierGate(run.path, gated.key, frozenset(each.id for each in gated.kept)),
    )


def with_its_settings(model: Any, settings: RunSettings) -> tuple[Any, RunSettings]:
    """Fill in, from the run that `--bank` names, the model and the settings that were left out."""
    run = run_at(settings.selection.bank)
    if run is None:
        if model is None:
            raise InputError("name the model with --model")
        return model, settings
    info, hardware = run.read_info(), settings.hardware
    model = info.model if model is None else model
    if isinstance(model, str | Path) and str(model) == info.model:
        dtype = info.dtype if hardware.dtype == "auto" else hardware.dtype
        hardware = replace(hardware, dtype=dtype, revision=hardware.revision or info.revision)
    return model, replace(settings, selection=_inherit(settings.selection, run), hardware=hardware)


def _inherit(given: Selection, run: RunFolder) -> Selection:
    theirs, default, inherited = selection_of(run), Selection(), {}
    if given.regate:
        raise InputError(f"--bank {run.path} takes exactly that run's items; leave out --regate")
    for name in _INHERITED:
        value, recorded = getattr(given, name), getattr(theirs, name)
        if value == getattr(default, name):
            inherited[name] = recorded
        elif value != recorded and name in _FIXED:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"--bank {run.path} takes exactly that run's items; leave out {flag}")
    if taken := [f"{name} {v}" for name, v in inherited.items() if v != getattr(default, name)]:
        logger.info("As in %s: %s", run.path, ", ".join(taken))
    return replace(given, **inherited)


def gated_by_earlier_run(bank: Bank, subject: "Subject") -> GatedFamily | None:
    """The earlier run's decisions on the bank's items, if they were made on this very model."""
    assert bank.earlier
    run, ids = RunFolder(bank.earlier.run), {item.id for item in bank.items}
    info, gated = run.read_info(), read_gate(run.gate(bank.family.name))
    gated = gated.model_copy(
        update={"decisions": tuple(each for each in gated.decisions if each.id in ids)}
    )
    changed = [each for each in gated.kept if each.tokens != subject.tokens_of(each.item)]
    if rollout := next((each for each in changed if each.item.render == "captured"), None):
        raise InputError(
            f"{bank.source}: item {rollout.id!r} is a reply in the tokens of {info.model}, and"
            f" {subject.name} has another tokenizer; leave that family out"
        )
    if not changed and _is_model_of(info, subject):
        return gated
    logger.warning(
        "%s: scored as ungated, since %s gated it on another model", bank.family.name, run.path
    )
    return None


def _is_model_of(info: RunInfo, subject: "Subject") -> bool:
    """In any dtype. The earliest runs have neither a `fingerprint` nor a `portable_hash`."""
    if info.dtype == str(subject.dtype).removeprefix("torch."):
        if info.fingerprint:
            return info.fingerprint == subject.fingerprint
        return info.model_hash == subject.fingerprint_v1
    if info.portable_hash:
        return info.portable_hash == subject.portable_hash
    return bool(info.revision) and info.revision == subject.revision
