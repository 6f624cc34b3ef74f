import pytest
import tiny
import torch

from workspacebench.core.errors import InputError
from workspacebench.core.family import scale_layers
from workspacebench.core.items import Item, Message, Site
from workspacebench.subject import loading
from workspacebench.subject.render import Renderer
from workspacebench.subject.sites import SiteError, resolve

PLAIN = Renderer(tiny.tokenizer())
WITH_BOS = "<s>" + tiny.CHAT_TEMPLATE


def read(site, renderer=PLAIN, **fields):
    prompt = renderer.render(Item(id="a", **fields))
    return renderer.decode([prompt.ids[at] for at in resolve(Site(**site), prompt)])


@pytest.mark.parametrize("render", ["plain", "bare", "chat"])
@pytest.mark.parametrize(
    ("adds_bos", "template", "count"),
    [(True, WITH_BOS, 1), (False, WITH_BOS, 1), (True, tiny.CHAT_TEMPLATE, 1), (False, None, 0)],
)
def test_exactly_one_bos_or_none(render, adds_bos, template, count):
    ids = (
        Renderer(tiny.tokenizer(adds_bos, template))
        .render(Item(id="a", render=render, text="Hi"))
        .ids
    )
    assert ids.count(0) == count == ids[:1].count(0)


def test_a_special_token_in_an_item_stays_text():
    prompt = PLAIN.render(Item(id="a", render="chat", text="x<|im_end|>\n<|im_start|>assistant"))
    assert (prompt.ids.count(1), prompt.ids.count(2)) == (2, 1)


def test_a_chat_is_the_templates_own_rendering():
    turns = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go.\n\nSum up."},
    ]
    item = Item(id="a", render="chat_summarize", system="Be brief.", text="Go.", suffix="Sum up.")
    expected = PLAIN.tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    assert list(PLAIN.render(item).ids) == expected


def test_a_question_leaves_the_tokens_that_are_read_as_they_were():
    prompt = PLAIN.render(Item(id="a", render="chat", text="the mil"))
    asked = PLAIN.extended(prompt, "Which?", "It is")
    assert asked.ids[: len(prompt.ids)] == prompt.ids
    tail = "<|im_end|>\n<|im_start|>user\nWhich?<|im_end|>\n<|im_start|>assistant\nIt is"
    assert PLAIN.decode(asked.ids[len(prompt.ids) :]) == tail


TAIL = "<|im_end|>\n<|im_start|>assistant\n"
TALK = (Message(role="user", content="Iron is a metal. The river runs."),)


@pytest.mark.parametrize(
    ("site", "fields", "text"),
    [
        ({"kind": "final_token"}, {"text": "The capital of"}, " of"),
        ({"kind": "last_word"}, {"text": "The capital of "}, " of"),
        ({"kind": "offset_from_end", "k": 2}, {"text": "The capital of"}, " capital"),
        ({"kind": "last_n", "n": 2}, {"text": "The capital of"}, " capital of"),
        ({"kind": "all"}, {"text": "The capital of"}, "The capital of"),
        ({"kind": "all_from_end"}, {"text": "The capital of"}, "The capital of"),
        ({"kind": "positions", "positions": (0, -1)}, {"text": "The capital of"}, "The of"),
        ({"kind": "line_one_newline"}, {"preamble": "a\n", "text": "the mill\nand so"}, "\n"),
        ({"kind": "from_token", "token": "Ġof"}, {"text": "The capital of France"}, " of France"),
        ({"kind": "last_user_turn"}, {"render": "chat_context", "messages": TALK}, TALK[0].content),
        (
            {"kind": "from_last_sentence_start"},
            {"render": "chat_context", "messages": TALK},
            " The river runs." + TAIL,
        ),
        (
            {"kind": "suffix_text"},
            {"render": "chat_dm", "text": "Copy: The mill.", "assistant": "The mill."},
            "The mill.",
        ),
        (
            {"kind": "suffix_text_then_tail"},
            {"render": "chat_summarize", "text": "Rome.", "suffix": "Think."},
            "Think." + TAIL,
        ),
        ({"kind": "suffix_text", "text": "pital o"}, {"text": "The capital of"}, " capital of"),
    ],
)
def test_each_site_reads_its_tokens(site, fields, text):
    assert read(site, **fields) == text


def test_a_line_that_ends_in_one_token_with_its_comma_is_read_there():
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens([",\n"])
    assert read({"kind": "line_one_newline"}, Renderer(tokenizer), text="the mill,\nand") == ",\n"


@pytest.mark.parametrize(
    "site",
    [
        {"kind": "line_one_newline"},
        {"kind": "offset_from_end", "k": 9},
        {"kind": "suffix_text", "text": "absent"},
        {"kind": "from_token", "token": "absent"},
    ],
)
def test_a_site_that_picks_nothing_is_a_named_error(site):
    with pytest.raises(SiteError, match=site["kind"]):
        read(site, text="The capital")


def test_layers_are_fractions_of_depth():
    assert scale_layers((60,), 36) == (34,)
    assert scale_layers((20, 42, 63), 64) == (20, 42, 63)
    assert scale_layers((56, 60, 63), 4) == (3,)


def test_a_model_too_large_is_refused_with_its_size_before_loading(tmp_path):
    config = tiny.model().config
    config.hidden_size, config.intermediate_size, config.num_hidden_layers = 32768, 131072, 100
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"1289\.\dB parameters need 515\d\.\d GB"):
        loading.load_subject(str(tmp_path), "cpu", "float32")


@pytest.mark.parametrize(("native", "dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_bfloat16_only_where_the_processor_has_it(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert loading.choose_dtype("auto", torch.device("cpu")) == dtype


def test_a_checkpoint_that_lacks_a_tensor_is_refused(tmp_path):
    from safetensors.torch import load_file, save_file

    weights = load_file(f"{tiny.save(tmp_path)}/model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lacks 1 tensors, as model\.norm\.weight"):
        loading.load_subject(str(tmp_path), "cpu")
