"""Hashes that say which model this is.

None of them depends on the model's name, its folder, the device or the number of threads. Two
commits with the same files have the same hashes.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from accelerate.utils import align_module_device  # type: ignore[import-untyped]
from torch import Tensor, nn

from workspacebench.core.seeds import digest
from workspacebench.subject import adapters, checks, quantised

if TYPE_CHECKING:
    from workspacebench.subject.model import Subject

_IGNORED_SETTINGS = {
    # Where a model or an adapter came from, and what saved it.
    "architectures",
    "auto_map",
    "auto_mapping",
    "base_model_name_or_path",
    "name_or_path",
    "peft_version",
    "revision",
    "transformers_version",
    # Settings that change no activation, or that are hashed as they are really used.
    "dtype",
    "id2label",
    "inference_mode",
    "label2id",
    "output_attentions",
    "output_hidden_states",
    "pad_token_id",
    "return_dict",
    "target_modules",
    "task_type",
    "use_cache",
}
_HOOKING_LIBRARIES = ("accelerate", "peft", "torch", "transformers")
_SUM_COLUMNS = 4096
_SUM_ROWS = 256


def fingerprint(subject: "Subject") -> str:
    """Hash everything that decides the model's activations and replies."""
    model, template = subject.model, subject.renderer.template
    return digest(
        [exact_hash(tensor) for tensor in _weights_in_effect(model)],
        _computed_buffers(model),
        _adapter_state(model),
        subject.config.model_type,
        _changed_settings(subject.config),
        str(subject.dtype),
        subject.hooks_hash,
        _tokenizer_hash(subject),
        sorted(subject.stop_ids),
        template.source,
        template.frame(("user",)),  # the template's output holds the date and the special tokens
        template.frame(("system", "user", "assistant", "user")),
        *([_as_json(quantised.settings_of(model.config))] if subject.quantisation else []),
    )


def portable_hash(subject: "Subject") -> str:
    """Hash the weights, the adapters and the tokenizer, alike in float32 and in bfloat16."""
    weights = sample_hash(_weights_in_effect(subject.model))
    return digest(weights, _adapter_state(subject.model), _tokenizer_hash(subject))


def setup_hash(subject: "Subject") -> str:
    """Hash the config, the tokenizer and the chat template. It needs no weights."""
    config, template = subject.config, subject.renderer.template
    return digest(
        config.model_type,
        _changed_settings(config),
        _tokenizer_hash(subject),
        template.source,
        template.frame(("system", "user", "assistant", "user")),
    )


def weights_hash(subject: "Subject") -> str:
    """Hash every weight and the stop tokens, alike in float32, bfloat16 and float16.

    Each value is rounded to what both 16-bit types can hold. Only a float32 checkpoint that was
    loaded in float16 has been rounded otherwise, and gets another hash.
    """
    weights = _weights_in_effect(subject.model)
    rounded = (each.bfloat16().half() if each.is_floating_point() else each for each in weights)
    return digest([exact_hash(tensor) for tensor in rounded], sorted(subject.stop_ids))


def head_hash(subject: "Subject") -> str:
    """Hash what a lens uses of the model, and its shape, alike in float32 and in bfloat16."""
    weights = sample_hash([*subject.final_norm.parameters(), subject.head.weight])
    shape = subject.config.model_type, subject.depth, subject.has_adapter
    return digest(weights, shape, _tokenizer_hash(subject))


@torch.no_grad()
def hooks_hash(subject: "Subject") -> str | None:
    """Tell apart the forward hooks that a caller has put on a model, to steer it for example.

    A hook's code cannot be hashed, so we hash its effect on one short text. None if there are no
    hooks, or if they change nothing there, as one that only logs.
    """

    def probe() -> str:
        residuals = checks.last_residuals(subject, checks.probe_batch(subject))
        return digest(exact_hash(residuals), exact_hash(subject.unembed(residuals)))

    hooked = [
        hooks
        for module in subject.model.modules()
        for hooks in (module._forward_pre_hooks, module._forward_hooks)
        if any(map(_is_the_callers, hooks.values()))
    ]
    if not hooked:
        return None
    with_hooks = probe()
    saved = [dict(hooks) for hooks in hooked]
    try:
        for hooks in hooked:
            for key in [key for key, hook in hooks.items() if _is_the_callers(hook)]:
                del hooks[key]
        return None if probe() == with_hooks else with_hooks
    finally:
        for hooks, original in zip(hooked, saved, strict=True):
            hooks.clear()
            hooks.update(original)


def _is_the_callers(hook: Any) -> bool:
    function = getattr(hook, "func", hook)  # through a functools.partial
    library = str(getattr(function, "__module__", "")).partition(".")[0]
    return library not in _HOOKING_LIBRARIES


def _weights_in_effect(model: nn.Module) -> Iterator[Tensor]:
    """Parameters and saved buffers, each once, without those of adapters that are switched off."""
    skipped = _inactive_adapter_parts(model)
    for module in model.modules():
        names = []
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            is_saved = tensor is not None and name not in module._non_persistent_buffers_set
            if is_saved and id(module) not in skipped and id(tensor) not in skipped:
                names.append(name)
                skipped.add(id(tensor))  # a tied weight comes up again
        with align_module_device(module):  # fetches weights that accelerate has offloaded
            tensors = [getattr(module, name) for name in names]
            yield from (tensor for tensor in tensors if not tensor.is_meta)
            yield from quantised.scales(module)


def _inactive_adapter_parts(model: nn.Module) -> set[int]:
    """The ids of the modules and tensors that belong to an adapter which is not in effect."""
    parts: list[Any] = []
    for layer in adapters.adapter_layers(model):
        active = adapters.adapters_in_effect(layer)
        for table in adapters.adapter_tables(layer):
            for name, part in table.items():
                if name not in active:
                    parts += part.modules() if isinstance(part, nn.Module) else [part]
    return {id(part) for part in parts}


def _computed_buffers(model: nn.Module) -> list[tuple[str, str]]:
    """The buffers that no checkpoint holds, such as rotary frequencies.

    `model.bfloat16()` rounds them and `from_pretrained` does not, so they matter. Their last bits
    vary with the device and their number with the library, so each is hashed coarsely, and once.
    """
    buffers = [
        buffer
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name in module._non_persistent_buffers_set
    ]
    held = [buffer for buffer in buffers if buffer.is_floating_point() and not buffer.is_meta]
    return sorted({(str(buffer.dtype), sample_hash([buffer])) for buffer in held})


def _adapter_state(model: nn.Module) -> list[Any]:
    """How the adapters in effect are applied. It is empty for a model with none in effect."""
    state: list[Any] = [_changed_settings(each) for each in adapters.configs_in_effect(model)]
    for place, layer in enumerate(adapters.adapter_layers(model)):
        active = adapters.adapters_in_effect(layer)
        if not active:
            continue
        scaling = vars(layer).get("scaling")
        scales = [float(scaling.get(name, 1)) for name in active] if scaling else []
        state.append([place, scales, bool(getattr(layer, "merged", False))])
    return state


def _changed_settings(config: Any) -> dict[str, str]:
    """The settings that differ from their defaults, since a newer library adds more defaults."""
    defaults = {field.name: _default_of(field) for field in dataclasses.fields(config)}
    settings = {}
    for name, value in config.to_dict().items():
        if name.startswith("_") or name in _IGNORED_SETTINGS:
            continue
        if _as_json(value) != _as_json(defaults.get(name)):
            settings[name] = _as_json(value)
    return settings


def _default_of(field: "dataclasses.Field[Any]") -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return None if field.default is dataclasses.MISSING else field.default


def _as_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if dataclasses.is_dataclass(other) and not isinstance(other, type):
            return dataclasses.asdict(other)
        return sorted(other) if isinstance(other, set) else str(other)

    return json.dumps(value, sort_keys=True, default=plain)


def _tokenizer_hash(subject: "Subject") -> str:
    """Hash how text becomes ids and back, but not padding or truncation, which we never use."""
    backend = subject.tokenizer.backend_tokenizer
    hasher = hashlib.sha256()
    for stage in (backend.normalizer, backend.pre_tokenizer, backend.model, backend.decoder):
        hasher.update(b"null" if stage is None else stage.__getstate__())  # its JSON
    added = [
        (index, token.content, token.special, token.lstrip, token.rstrip, token.single_word)
        for index, token in sorted(subject.tokenizer.added_tokens_decoder.items())
    ]
    return digest(hasher.hexdigest(), added, subject.renderer.bos)


def exact_hash(tensor: Tensor) -> str:
    """Hash every bit of a tensor, on its own device.

    The bits are laid out as a table of integers, and the sums of its rows and columns are hashed.
    Integer sums are the same in any order, and two values that swap places change them.
    """
    bits = tensor.detach().reshape(-1).view(torch.int16 if tensor.itemsize > 1 else torch.int8)
    sums = []
    for part in bits.split(_SUM_ROWS * _SUM_COLUMNS):
        if short_by := -len(part) % _SUM_COLUMNS:
            part = nn.functional.pad(part, (0, short_by))
        table = part.int().view(-1, _SUM_COLUMNS)
        sums += [table.sum(0, dtype=torch.int32), table.sum(1, dtype=torch.int32)]
    layout = f"{tuple(tensor.shape)} {tensor.dtype}".encode()
    return hashlib.sha256(layout + torch.cat(sums).cpu().numpy().tobytes()).hexdigest()


def fingerprint_v1(model: Any, tokenizer: Any) -> str:
    """The first release's fingerprint, which its run folders hold. It must never change."""
    config = model.config.get_text_config()
    settings = {k: str(v) for k, v in config.to_dict().items() if not k.startswith("_")}
    settings.pop("transformers_version", None)
    weights = [parameter for parameter in model.parameters() if not parameter.is_meta]
    sums = [_bit_sum(weight) for weight in weights]
    dtype = model.get_output_embeddings().weight.dtype
    return digest(sample_hash(weights), sums, settings, str(dtype), str(tokenizer.chat_template))


def _bit_sum(tensor: Tensor) -> int:
    """Sum every value's bits. A sum of floats would depend on the threads and the device."""
    bits = tensor.detach().reshape(-1).view(torch.int16 if tensor.itemsize > 1 else torch.int8)
    return int(sum(part.sum(dtype=torch.int64) for part in bits.split(1 << 22)))


def sample_hash(tensors: Iterable[Tensor]) -> str:
    """Hash about 4096 evenly spaced values of each tensor, rounded to bfloat16."""
    hasher = hashlib.sha256()
    for tensor in tensors:
        flat = tensor.detach().reshape(-1)
        stride = len(flat) // 4096 | 1  # odd, so that it does not keep to a few columns
        sample = flat[::stride].to(torch.bfloat16).float().cpu()
        hasher.update(str(tuple(tensor.shape)).encode() + sample.numpy().tobytes())
    return hasher.hexdigest()[:16]
