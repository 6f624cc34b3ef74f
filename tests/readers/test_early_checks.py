"""What is refused before the model's weights load."""

import pytest
import tiny
import torch
import transformers
from filelock import FileLock

from workspacebench.core.errors import InputError
from workspacebench.readers import default_fits
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.opening import check_fit, check_reader, fit_reader, open_reader
from workspacebench.subject.model import Subject

CPU, GPU = torch.device("cpu"), torch.device("cuda")
SMALL = {"prompts": "2", "tokens": "16", "skip": "2"}


def shaped(name, **shape):
    config = transformers.LlamaConfig(**(tiny.GROUPED | shape))
    with torch.device("meta"):
        return Subject(transformers.LlamaForCausalLM(config), tiny.tokenizer(), name)


def three_billion(name="three-billion"):
    sizes = {"hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36}
    return shaped(name, **sizes, num_attention_heads=16, head_dim=128)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    out = tmp_path_factory.mktemp("jlens")
    fit_reader("jlens", tiny.subject(), out, ReaderSettings(options=SMALL | {"target": "2"}))
    return out


def test_a_long_fit_is_refused_by_the_device_that_would_run_it():
    sizes = {"hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64}
    subject = shaped("large", **sizes)
    with pytest.raises(InputError, match="wsb fit jlens --model large"):
        check_reader("jlens", subject, ReaderSettings(), CPU)
    check_reader("jlens", subject, ReaderSettings(), GPU)
    check_reader("jlens", subject, ReaderSettings(minutes=5), CPU)
    check_reader("jlens", shaped("Qwen/Qwen3-4B", **sizes), ReaderSettings(), CPU)  # published
    with pytest.raises(InputError, match="wsb fit nla"):
        check_reader("nla", subject, ReaderSettings(), GPU)


def test_a_fit_is_sized_as_it_will_be_on_a_cpu():
    """There it takes 128 passages, and elsewhere 16,384, which would be too long."""
    subject = shaped("small", hidden_size=576, intermediate_size=1536, num_hidden_layers=30)
    check_reader("tuned", subject, ReaderSettings(), CPU)
    with pytest.raises(InputError, match="wsb fit tuned"):
        check_reader("tuned", subject, ReaderSettings(options={"passages": "16384"}), CPU)


def test_a_bare_j_lens_fits_at_3b_on_a_cpu_and_says_how_long_it_will_take(caplog):
    check_reader("jlens", three_billion(), ReaderSettings(), CPU)
    with caplog.at_level("INFO", "workspacebench"):
        open_reader("jlens", tiny.subject(), ReaderSettings(seed=5, options=SMALL))
    assert "The fit will take about 1 min" in caplog.messages


def test_a_long_fit_that_is_in_the_cache_is_not_refused(weightless, monkeypatch):
    settings = ReaderSettings(options=SMALL)
    first = open_reader("jlens", tiny.subject(), settings)
    monkeypatch.setitem(default_fits._FLOPS_A_MINUTE, "cpu", 1)
    check_reader("jlens", weightless, settings, CPU)
    check_reader("jlens", shaped("/moved/and/renamed"), settings, CPU)
    assert open_reader("jlens", tiny.subject(), settings).settings == first.settings
    for spec, subject, other in [
        ("rlens", weightless, settings),
        ("jlens", weightless, ReaderSettings(seed=1, options=SMALL)),
        ("jlens", shaped("deeper", num_hidden_layers=6), settings),
    ]:
        with pytest.raises(InputError, match="has to be fitted"):
            check_reader(spec, subject, other, CPU)


@pytest.mark.parametrize(
    ("spec", "settings", "must_read", "message"),
    [
        ("logit", ReaderSettings(options={"top": "0"}), (), "field `top`"),
        ("logit", ReaderSettings((9,)), (), "no layer 9"),
        ("jlens", ReaderSettings(minutes=0), (), "--minutes must be above 0"),
        ("jlens", ReaderSettings(minutes=float("nan")), (), "--minutes must be above 0"),
        ("jlens", ReaderSettings(options={"target": "4"}), (), "from 1 to 3"),
        ("jlens", ReaderSettings(options={"target": "2"}), (3,), "cannot read layer 3"),
        (
            "jlens@some/repository",
            ReaderSettings(options={"readout": "sine"}),
            (),
            "field `readout`",
        ),
        ("sae", ReaderSettings((1, 3)), (1, 3), "cannot read layer 1; it has 3"),
        ("sae", ReaderSettings(options={"layer": "7"}), (), "no layer 7"),
        ("nla", ReaderSettings((1, 3), minutes=1), (1, 3), "cannot read layer 1; it has 3"),
        ("patchscopes", ReaderSettings(options={"prompt": "no slot"}), (), "needs {}"),
        ("patchscopes", ReaderSettings(options={"decoder": "other"}), (), "through a map"),
        ("patchscopes", ReaderSettings(options={"target_layer": "8"}), (), "no layer 8"),
        ("patchscopes", ReaderSettings(options={"samples": "2"}), (), "`temperature` above 0"),
    ],
)
def test_bad_settings(weightless, spec, settings, must_read, message):
    with pytest.raises(InputError, match=message):
        check_reader(spec, weightless, settings, CPU, must_read)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.txt", None, "No such file"),
        ("empty.txt", " \n", "too little text"),
        ("other.jsonl", '{"text": "a"}\n{"body": "b"}', r"other\.jsonl:2: .* `text`"),
        ("bank.jsonl", '{"text": "a", "units": []}', "no fit may see one"),
    ],
)
def test_a_bad_corpus(weightless, tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        check_reader("jlens", weightless, ReaderSettings(corpus=tmp_path / name), CPU)
    with pytest.raises(InputError, match=message):
        check_fit("jlens", weightless, tmp_path / "fit", ReaderSettings(corpus=tmp_path / name))


def test_a_checkpoint_of_another_reader_shape_or_layer(weightless, fitted, tmp_path):
    check_reader(f"jlens@{fitted}", weightless, ReaderSettings(), CPU, [0, 2])
    with pytest.raises(InputError, match="cannot read layer 3"):
        check_reader(f"jlens@{fitted}", weightless, ReaderSettings(), CPU, [3])
    with pytest.raises(InputError, match="a fit of jlens, not of tuned"):
        check_reader(f"tuned@{fitted}", weightless, ReaderSettings(), CPU)
    with pytest.raises(InputError, match="4 layers of width 32; deeper has 6 of 32"):
        check_reader(
            f"jlens@{fitted}", shaped("deeper", num_hidden_layers=6), ReaderSettings(), CPU
        )
    (tmp_path / "lens.pt").write_bytes((fitted / "lens.pt").read_bytes())  # with no fit.json
    with pytest.raises(InputError, match=r"shape \[32, 32\], not \[64, 64\]"):
        check_reader(f"jlens@{tmp_path}", shaped("wider", hidden_size=64), ReaderSettings(), CPU)


def test_a_warning_is_given_once_when_the_reader_opens(weightless, tmp_path, caplog):
    torch.save({"J": {0: torch.eye(32)}}, tmp_path / "lens.pt")
    check_reader(f"jlens@{tmp_path}", weightless, ReaderSettings(), CPU)
    open_reader(f"jlens@{tmp_path}", tiny.subject(), ReaderSettings())
    assert caplog.text.count("names no model") == 1


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("class Mine(:", {}, "SyntaxError"),
        ("class Mime: ...", {}, "did you mean Mime"),
        ("class Mine: ...", {"top": "3"}, "takes no options"),
    ],
)
def test_the_users_file(weightless, tmp_path, source, options, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        check_reader(
            f"{tmp_path / 'mine.py'}:Mine", weightless, ReaderSettings(options=options), CPU
        )


@pytest.mark.parametrize("imported", ["Mine", "*"])
def test_the_users_file_is_not_run(weightless, tmp_path, imported):
    (tmp_path / "mine.py").write_text(f"raise SystemExit\nfrom elsewhere import {imported}")
    check_reader(f"{tmp_path / 'mine.py'}:Mine", weightless, ReaderSettings(), CPU)


def test_a_fit_with_nothing_to_fit_or_nowhere_to_go(weightless, fitted, tmp_path):
    (tmp_path / "file").touch()
    check_fit("jlens", weightless, fitted, ReaderSettings())
    for name, subject, out, message in [
        ("logit", weightless, tmp_path, "logit has nothing to fit"),
        ("patchscopes", weightless, tmp_path, "needs no fit unless"),
        ("jlense", weightless, tmp_path, "did you mean jlens"),
        ("rlens", weightless, fitted, "holds a fit of jlens on tiny-llama-0"),
        ("jlens", shaped("wider", hidden_size=64), fitted, "holds a fit of jlens on tiny-llama-0"),
        ("jlens", weightless, tmp_path / "file" / "fit", "is not a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            check_fit(name, subject, out, ReaderSettings())
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="another fit is running"):
        check_fit("jlens", weightless, tmp_path, ReaderSettings())
