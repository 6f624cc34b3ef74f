"""The SAE files of SAELens, sparsify, dictionary_learning, Qwen-Scope and Gemma Scope."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AliasChoices, Field
from torch import Tensor, nn

from workspacebench.core.errors import InputError
from workspacebench.core.results import Record
from workspacebench.readers.checkpoints import load_tensors, save_tensors, take
from workspacebench.readers.sae.autoencoder import Autoencoder, Normalisation, SaeOptions
from workspacebench.store.files import read_json, validate, write_json
from workspacebench.subject.model import Subject

OWN_WEIGHTS = "sae_weights.safetensors"
_Count = Annotated[int, Field(ge=1)]
_LAYER = re.compile(r"(?<![a-z])(?:(?:blocks|layers?)[._-]?|h\.)(\d+)")
_ELSEWHERE = re.compile(r"(?<![a-z])(?:mlp|attn?|attention|embed|embedding|transcoders?)(?![a-z])")
_BLOCK_HOOK = re.compile(
    r"(?:\w+\.)*?(?:blocks|layers|h)[._](\d+)(?:\.(output|hook_resid_post|hook_resid_pre))?"
)


class Loaded(NamedTuple):
    autoencoder: Autoencoder
    layer: int | None
    """As the files give it."""
    model: str | None
    unembed_hash: str | None = None


class _File:
    """A file's tensors in fp32, each checked against the model's width and the SAE's."""

    def __init__(self, path: Path, subject: Subject, options: SaeOptions) -> None:
        self.path, self.subject, self.options = path, subject, options
        self.content = load_tensors(path)
        self._features: int | None = None

    def rows(self, key: str) -> Tensor:
        tensor = take(self.content, key, (self._features, self.subject.width), self.path)
        self._features = len(tensor)
        return tensor.float()

    def columns(self, key: str) -> Tensor:
        tensor = take(self.content, key, (self.subject.width, self._features), self.path)
        self._features = tensor.shape[1]
        return tensor.float().T

    def by_feature(self, key: str) -> Tensor:
        shared = key == "threshold" and getattr(self.content.get(key), "ndim", 1) == 0
        return take(self.content, key, () if shared else (self._features,), self.path).float()

    def vector(self, key: str) -> Tensor:
        return take(self.content, key, (self.subject.width,), self.path).float()

    def refuse(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}")

    def block_of(self, hook: str) -> int:
        """The block whose output a hook of TransformerLens or a module's name stands for."""
        match = _BLOCK_HOOK.fullmatch(hook)
        layer = int(match[1]) - (match[2] == "hook_resid_pre") if match else -1
        if layer < 0:
            raise self.refuse(f"it reads {hook}, which is not the output of a block")
        return layer


def _optional_json(path: Path) -> Mapping[str, Any]:
    found = read_json(path) if path.is_file() else {}
    if not isinstance(found, dict):
        raise InputError(f"{path}: not a JSON object")
    return found


def layer_in(name: str) -> int | None:
    """The block that a path names. The innermost folder that names one decides."""
    for part in reversed(PurePath(name.lower()).parts):
        if match := _LAYER.search(part):
            return int(match[1]) - ("resid_pre" in part)
    return None


def reads_elsewhere(name: str) -> bool:
    """Whether a name says that the SAE is not on the residual stream after a block."""
    return bool(_ELSEWHERE.search(name.lower())) or layer_in(name) == -1


def _gated(file: _File, encoder: Tensor, decoder: Tensor, gate: str, size: str) -> Autoencoder:
    """The gate z + b_gate > 0 is a threshold on the magnitude exp(r)·z + b_mag."""
    gain, bias = file.by_feature("r_mag").exp(), file.by_feature(size)
    threshold = bias - gain * file.by_feature(gate)
    return Autoencoder(encoder * gain[:, None], bias, decoder, threshold=threshold)


class _SaeLensConfig(Record):
    hook_name: str = Field("", validation_alias=AliasChoices("hook_name", "hook_point"))
    model_name: str | None = None
    unembed_hash: str | None = None
    architecture: Literal["standard", "topk", "jumprelu", "gated"] = "standard"
    activation: Literal["relu", "topk"] = Field(
        "relu", validation_alias=AliasChoices("activation_fn_str", "activation_fn")
    )
    activation_fn_kwargs: dict[str, _Count] | None = None
    k: _Count | None = None
    apply_b_dec_to_input: bool = True
    rescale_acts_by_decoder_norm: bool = False
    normalize_activations: Normalisation | Literal["expected_average_only_in"] | bool | None = None
    model_from_pretrained_kwargs: dict[str, Any] | None = None


def _sae_lens(file: _File) -> Loaded:
    where = file.path.with_name("cfg.json")
    raw = read_json(where)
    if isinstance(raw, dict) and isinstance(raw.get("metadata"), dict):
        raw = raw | raw["metadata"]
    config = validate(_SaeLensConfig, raw, str(where))
    encoder, decoder = file.columns("W_enc"), file.rows("W_dec")
    if config.architecture == "gated":
        sae = _gated(file, encoder, decoder, "b_gate", "b_mag")
    else:
        sae = Autoencoder(encoder, file.by_feature("b_enc"), decoder)
    if config.architecture == "jumprelu":
        sae = replace(sae, threshold=file.by_feature("threshold"))
    if "topk" in (config.architecture, config.activation):
        if not (k := config.k or (config.activation_fn_kwargs or {}).get("k")):
            raise InputError(f"{where}: a TopK SAE needs `k`")
        gain = decoder.norm(dim=1) if config.rescale_acts_by_decoder_norm else decoder.new_ones(1)
        sae = replace(sae, encoder=encoder * gain[:, None], bias=sae.bias * gain, k=k)
    match config.normalize_activations:
        case "layer_norm" | "constant_norm_rescale" as normalisation:
            sae = replace(sae, normalisation=normalisation)
        case True | "expected_average_only_in":
            if file.options.input_scale is None:
                raise file.refuse(
                    "it reads vectors times a factor that it does not hold; give the option"
                    " input_scale (SAELens lists it as the release's norm_scaling_factor)"
                )
            sae = replace(sae, input_scale=file.options.input_scale)
    # TransformerLens centres a LayerNorm model's stream. The oldest files rely on that unsaid.
    loaded_with = config.model_from_pretrained_kwargs or {}
    centred = loaded_with.get("center_writing_weights", "hook_point" in raw)
    sae = replace(
        sae,
        offset=file.vector("b_dec") if config.apply_b_dec_to_input else None,
        centred=bool(centred) and isinstance(file.subject.final_norm, nn.LayerNorm),
    )
    model = "gpt2" if config.model_name == "gpt2-small" else config.model_name
    layer = file.block_of(config.hook_name) if config.hook_name else None
    return Loaded(sae, layer, model, config.unembed_hash)


def save_sae_lens(out: Path, sae: Autoencoder, subject: Subject, layer: int) -> None:
    """A TopK autoencoder that subtracts its decoder's bias."""
    assert sae.offset is not None
    tensors = {"W_enc": sae.encoder.T, "b_enc": sae.bias, "W_dec": sae.decoder, "b_dec": sae.offset}
    save_tensors(out / OWN_WEIGHTS, {key: t.cpu().contiguous() for key, t in tensors.items()})
    config = {
        "architecture": "topk",
        "d_in": subject.width,
        "d_sae": len(sae.encoder),
        "k": sae.k,
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        "rescale_acts_by_decoder_norm": False,
        "hook_name": f"blocks.{layer}.hook_resid_post",
        "model_name": subject.name,
        "model_from_pretrained_kwargs": {"center_writing_weights": False},
        "unembed_hash": subject.unembed_hash,
    }
    write_json(out / "cfg.json", config)


class _SparsifyConfig(Record):
    k: _Count
    activation: Literal["topk", "groupmax"] = "topk"
    transcode: bool = False
    signed: Literal[False] = False


def _sparsify(file: _File) -> Loaded:
    where = file.path.with_name("cfg.json")
    config = validate(_SparsifyConfig, read_json(where), str(where))
    sae = Autoencoder(
        file.rows("encoder.weight"),
        file.by_feature("encoder.bias"),
        file.rows("W_dec"),
        offset=None if config.transcode else file.vector("b_dec"),
        k=config.k,
        grouped=config.activation == "groupmax",
    )
    if sae.grouped and len(sae.encoder) % config.k:
        raise file.refuse(f"its {len(sae.encoder)} features do not form {config.k} equal groups")
    folder = file.path.parent  # it is named for the module, and may have one for each seed
    folder = folder.parent if re.fullmatch(r"seed\d+", folder.name) else folder
    layer = None
    if _BLOCK_HOOK.match(folder.name) or reads_elsewhere(folder.name):
        layer = file.block_of(folder.name) - config.transcode  # a transcoder reads the input
    return Loaded(sae, layer, _optional_json(folder.parent / "config.json").get("model"))


class _Trainer(Record):
    dict_class: Literal[
        "AutoEncoder",
        "AutoEncoderNew",
        "AutoEncoderTopK",
        "BatchTopKSAE",
        "GatedAutoEncoder",
        "JumpReluAutoEncoder",
        "MatryoshkaBatchTopKSAE",
    ]
    layer: int | None = None
    lm_name: str | None = None
    submodule_name: str | None = None


class _Buffer(Record):
    io: Literal["in", "out"] = "out"


class _DictionaryConfig(Record):
    trainer: _Trainer
    buffer: _Buffer = _Buffer()


def _dictionary_learning(file: _File) -> Loaded:
    where = file.path.with_name("config.json")
    config = validate(_DictionaryConfig, read_json(where), str(where))
    kind, module = config.trainer.dict_class, config.trainer.submodule_name or ""
    if reads_elsewhere(module):
        raise file.refuse(f"it reads {module}, which is not the output of a block")
    if kind in ("JumpReluAutoEncoder", "MatryoshkaBatchTopKSAE"):
        sae = Autoencoder(file.columns("W_enc"), file.by_feature("b_enc"), file.rows("W_dec"))
    else:
        encoder, decoder = file.rows("encoder.weight"), file.columns("decoder.weight")
        if kind == "GatedAutoEncoder":
            sae = _gated(file, encoder, decoder, "gate_bias", "mag_bias")
        else:
            sae = Autoencoder(encoder, file.by_feature("encoder.bias"), decoder)
    if kind == "AutoEncoderTopK":  # it stores a threshold too, and does not use it
        sae = replace(sae, k=max(1, int(take(file.content, "k", (), file.path))))
    elif kind in ("BatchTopKSAE", "JumpReluAutoEncoder", "MatryoshkaBatchTopKSAE"):
        sae = replace(sae, threshold=file.by_feature("threshold"))
    if kind not in ("AutoEncoderNew", "JumpReluAutoEncoder"):
        offset = {"AutoEncoder": "bias", "GatedAutoEncoder": "decoder_bias"}.get(kind, "b_dec")
        sae = replace(sae, offset=file.vector(offset))
    layer = config.trainer.layer
    layer = None if layer is None else layer - (config.buffer.io == "in")
    return Loaded(sae, layer, config.trainer.lm_name)


class _QwenConfig(Record):
    k: _Count | None = None
    base_model: str | None = None


def _qwen_scope(file: _File) -> Loaded:
    where = file.path.with_name("config.json")
    config = validate(_QwenConfig, _optional_json(where), str(where))
    named = re.search(r"SAE-Res-([^/\\]+)-W\d+K-L0_([1-9]\d*)", str(file.path))
    k = config.k or (int(named[2]) if named else file.options.k)
    if k is None:
        raise file.refuse("nothing says how many features are active; give the option k")
    sae = Autoencoder(file.rows("W_enc"), file.by_feature("b_enc"), file.columns("W_dec"), k=k)
    return Loaded(sae, layer_in(file.path.name), config.base_model or (named and named[1]))


class _GemmaConfig(Record):
    architecture: Literal["jump_relu"] = "jump_relu"
    model_name: str | None = None
    hf_hook_point_in: str | None = None


def _gemma_scope(file: _File) -> Loaded:
    """The first release says what it is only in its path; the second has a config too."""
    where = file.path.with_name("config.json")
    config = validate(_GemmaConfig, _optional_json(where), str(where))
    inside = "/".join(file.path.parts[-4 if file.path.suffix == ".npz" else -3 : -1])
    named = re.search(r"gemma-scope-(2-)?(\d+[bm])-(pt|it)([\w-]*)", str(file.path))
    if reads_elsewhere(inside) or (named and reads_elsewhere(named[4])):
        raise file.refuse("by its path, it does not read the output of a block")
    spelt = "w" if "w_enc" in file.content else "W"
    encoder, decoder = file.columns(f"{spelt}_enc"), file.rows(f"{spelt}_dec")
    threshold = file.by_feature("threshold")
    sae = Autoencoder(encoder, file.by_feature("b_enc"), decoder, threshold=threshold)
    model = config.model_name or (named and f"gemma-{3 if named[1] else 2}-{named[2]}-{named[3]}")
    if model:  # as the Hub names it
        model = re.sub(r"(gemma-2-\d+b|270m)-pt", r"\1", model.replace("-v3", "-3"))
    hook = config.hf_hook_point_in
    return Loaded(sae, file.block_of(hook) if hook else layer_in(inside), model)


class Format(NamedTuple):
    name: str
    pattern: str
    """Of the weights' file."""
    read: Callable[[_File], Loaded]


FORMATS = (
    Format("SAELens", OWN_WEIGHTS, _sae_lens),
    Format("sparsify", "sae.safetensors", _sparsify),
    Format("dictionary_learning", "ae.pt", _dictionary_learning),
    Format("Qwen-Scope", "layer*.sae.pt", _qwen_scope),
    Format("Gemma Scope", "params.npz", _gemma_scope),
    Format("Gemma Scope 2", "params.safetensors", _gemma_scope),
)


def format_of(name: str) -> Format | None:
    return next((known for known in FORMATS if PurePath(name).match(known.pattern)), None)


def read_weights(path: Path, known: Format, subject: Subject, options: SaeOptions) -> Loaded:
    # Not resolved: in the Hub's cache, only the link has the name that says what the file is.
    return known.read(_File(path.absolute(), subject, options))
