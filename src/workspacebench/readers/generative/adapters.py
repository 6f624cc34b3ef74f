"""LoRA adapters that are in the model only for as long as they are used."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.tuners_utils import BaseTunerLayer
from pydantic import Field
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from workspacebench.core.errors import InputError
from workspacebench.core.results import Record
from workspacebench.readers.checkpoints import load_tensors, save_tensors, take
from workspacebench.store.files import read_json, validate, write_json
from workspacebench.subject.model import Subject

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_PEFT_PREFIX = "base_model.model."
_FACTORS = ("lora_A", "lora_B")
_WRAPPERS = {"_orig_mod", "base_model", "model", "language_model"}


class AdapterConfig(Record):
    """The fields of PEFT's file that decide what an adapter computes."""

    peft_type: Literal["LORA"] = "LORA"
    r: Annotated[int, Field(ge=1)]
    lora_alpha: Annotated[float, Field(allow_inf_nan=False)]
    use_rslora: bool = False
    rank_pattern: dict[str, int] | None = None
    alpha_pattern: dict[str, float] | None = None
    base_model_name_or_path: str | None = None
    # Any other value of these changes the base weights or the forward pass, so it is refused.
    init_lora_weights: bool | Literal["gaussian", "eva", "orthogonal"] = True
    use_dora: Literal[False] = False
    layer_replication: None = None
    alora_invocation_tokens: None = None


def read_config(folder: Path) -> AdapterConfig:
    path = folder / ADAPTER_CONFIG
    return validate(AdapterConfig, read_json(path), str(path))


def weights_file(folder: Path) -> Path:
    paths = [folder / name for name in ADAPTER_WEIGHTS]
    return next(filter(Path.is_file, paths), paths[0])


def _linears(subject: Subject, blocks: int) -> dict[str, nn.Module]:
    """The linear maps of the first so many blocks, by their names in the model."""
    inside = {id(module) for block in subject.blocks[:blocks] for module in block.modules()}
    found: dict[str, nn.Module] = {}
    for name, module in subject.model.named_modules():
        linear = isinstance(module, nn.Linear | Conv1D | BaseTunerLayer) and id(module) in inside
        if linear and not any(name.startswith(f"{outer}.") for outer in found):
            found[name] = module
    return found


def _bare(name: str) -> str:
    """The same for a module in a text model, a multimodal wrapper and a compiled model."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _shell(modules: Mapping[str, nn.Module]) -> nn.Module:
    """A tree that holds only `modules`, for PEFT to rewrite in the model's place."""
    root = nn.Module()
    for name, module in modules.items():
        parent, (*path, leaf) = root, name.split(".")
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, nn.Module())
            parent = parent.get_submodule(part)
        parent.add_module(leaf, module)
    return root


class Adapter:
    """PEFT's layers over the model's own weights, in the model's dtype."""

    def __init__(self, subject: Subject, targets: Mapping[str, str], config: AdapterConfig) -> None:
        """`targets`: a module's name in the adapter -> its name in the model."""
        self._subject, self._targets, self._config = subject, targets, config
        bases: dict[str, Any] = {n: subject.model.get_submodule(at) for n, at in targets.items()}
        bases = {n: m.get_base_layer() if hasattr(m, "base_layer") else m for n, m in bases.items()}
        self._transposed = any(isinstance(base, Conv1D) for base in bases.values())
        shell = _shell(bases)
        learning = [weight for weight in shell.parameters() if weight.requires_grad]
        inject_adapter_in_model(self._peft_config(), shell)
        for weight in learning:  # PEFT freezes them
            weight.requires_grad_(True)
        self._layers: dict[str, Any] = {name: shell.get_submodule(name) for name in targets}
        self._places = [
            (subject.model.get_submodule(at.rpartition(".")[0]), at.rpartition(".")[2])
            for at in targets.values()
        ]
        self.weights: dict[str, Tensor] = {
            f"{name}.{factor}.weight": getattr(layer, factor)["default"].weight
            for name, layer in self._layers.items()
            for factor in _FACTORS
        }

    def _peft_config(self) -> LoraConfig:
        config = self._config
        return LoraConfig(
            r=config.r,
            lora_alpha=config.lora_alpha,  # type: ignore[arg-type]
            use_rslora=config.use_rslora,
            rank_pattern=config.rank_pattern or {},
            alpha_pattern=config.alpha_pattern or {},
            target_modules=list(self._targets),
            fan_in_fan_out=self._transposed,
        )

    @classmethod
    def fresh(cls, subject: Subject, config: AdapterConfig, blocks: int, seed: int) -> Self:
        """On every linear map of the first so many blocks. It starts as no change."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(subject, {name: name for name in _linears(subject, blocks)}, config)

    @classmethod
    def load(cls, subject: Subject, folder: Path) -> Self:
        """Every tensor has to land on a module, and every module needs both of its factors."""
        config, path = read_config(folder), weights_file(folder)
        tensors = {
            str(key).replace("_orig_mod.", "").removeprefix(_PEFT_PREFIX): tensor
            for key, tensor in load_tensors(path).items()
        }
        modules = {_bare(name): name for name in _linears(subject, subject.depth)}
        targets = {}
        for key in tensors:
            name, _, factor = key.removesuffix(".weight").rpartition(".")
            if factor not in _FACTORS or _bare(name) not in modules:
                raise InputError(f"{path}: the tensor {key!r} has no place in {subject.name}")
            targets[name] = modules[_bare(name)]
        if not targets:
            raise InputError(f"{path}: it holds no tensors")
        with torch.random.fork_rng(devices=[]):
            adapter = cls(subject, targets, config)
        shapes = {key: weight.shape for key, weight in adapter.weights.items()}
        return adapter._set({key: take(tensors, key, shape, path) for key, shape in shapes.items()})

    def frozen_copy(self) -> Self:
        with torch.random.fork_rng(devices=[]):
            return type(self)(self._subject, self._targets, self._config)._set(self.weights)

    def _set(self, tensors: Mapping[str, Tensor]) -> Self:
        for key, weight in self.weights.items():
            weight.requires_grad_(False).copy_(tensors[key].detach())
        return self

    def save(self, folder: Path) -> None:
        """As PEFT writes one."""
        tensors = {_PEFT_PREFIX + key: w.detach().cpu() for key, w in self.weights.items()}
        save_tensors(folder / ADAPTER_WEIGHTS[0], tensors, {"format": "pt"})
        fields = {"target_modules": list(self._targets), "fan_in_fan_out": self._transposed}
        write_json(folder / ADAPTER_CONFIG, self._config.model_dump(exclude_none=True) | fields)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Each layer wraps whatever stands in its place, so adapters stack."""
        with ExitStack() as stack:
            for (parent, leaf), layer in zip(self._places, self._layers.values(), strict=True):
                layer.base_layer = getattr(parent, leaf)
                stack.callback(setattr, parent, leaf, layer.base_layer)
                setattr(parent, leaf, layer)
            yield
