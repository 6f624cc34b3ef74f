import subprocess
import sys

import pytest
import scripted
import tiny
from scripted_server import Said, serving

from workspacebench.core.errors import InputError, StoppedEarly
from workspacebench.judges.hosted.schemas import list_of, record
from workspacebench.pipeline.assistant import open_assistant
from workspacebench.pipeline.forced_json import write_json_reply
from workspacebench.pipeline.settings import Hardware, Judging

TEXT = {"type": "string"}
WORD = record(word=TEXT)


@pytest.fixture
def server(monkeypatch):
    yield from serving(monkeypatch)


def hosted(server, **settings):
    judging = Judging(judge_url=server.url, rpm=1e9, **settings)
    return open_assistant("openai/test", judging, Hardware())


def local(subject):
    return open_assistant(f"hf/{subject.name}", Judging(), Hardware(), subject)


def test_a_hosted_reply_is_cached_and_a_misfit_is_none(server):
    server.script = [Said({"word": "mill"}), Said('{"word": '), Said({"word": 3})]
    assistant = hosted(server)
    assert assistant.complete("s", "one", WORD) == {"word": "mill"}
    assert assistant.complete("s", "two", WORD) is None
    assert assistant.complete("s", "three", WORD) is None
    assert hosted(server).complete("s", "one", WORD) == {"word": "mill"}
    assert len(server.calls) == 3


def test_a_hosted_assistant_stops_at_the_spending_cap(server):
    server.default = Said({"word": "mill"})
    assistant = hosted(server, judge_price=(100.0, 100.0), max_spend=1.0)
    with pytest.raises(StoppedEarly):
        for number in range(50):
            assistant.complete("s", str(number), WORD)
    assert 0 < assistant.spend_usd <= 1.0


@pytest.mark.parametrize("name", ["local", "published", "gpt2", "hf/", "openia/x"])
def test_a_name_needs_a_provider(name):
    with pytest.raises(InputError, match="unknown model"):
        open_assistant(name, Judging(), Hardware())


def test_a_local_model_writes_the_values_and_we_the_structure():
    script = scripted.completing(
        '"more": [|"a", "b"]',
        '"count":| 42 and so on',
        '"sure":| false,',
        '"tool":| "read",',
        '"note": "|say \\"go\\"\\n", "tool": nonsense',
    )
    schema = record(
        note=TEXT,
        tool={"type": "string", "enum": ["list", "read", "read_all"]},
        sure={"type": "boolean"},
        count={"type": "integer"},
        more=list_of(TEXT),
    )
    assert write_json_reply(scripted.passes(script), "s", "u", schema) == (
        '{"note": "say \\"go\\"\\n", "tool": "read", "sure": false, "count": 42,'
        ' "more": ["a", "b"]}'
    )


def test_a_local_model_that_writes_no_number_gives_no_reply():
    passes = scripted.passes(scripted.completing('"count":| many'))
    assert write_json_reply(passes, "s", "u", record(count={"type": "integer"})) == ""


def test_random_weights_still_fit_the_schema_and_are_asked_once():
    subject, passes = tiny.subject(), []
    schema = record(
        word=TEXT | {"maxLength": 12}, grade={"type": "integer", "minimum": 2, "maximum": 5}
    )
    reply = local(subject).complete("s", "u", schema)
    assert len(reply["word"]) <= 12 and reply["grade"] in range(2, 6)
    with subject.hooked({0: passes.append}):
        assert local(subject).complete("s", "u", schema) == reply
    assert not passes


def test_a_local_reply_that_breaks_the_schema_or_the_context_is_none():
    assistant = local(tiny.subject())
    picky = record(word=TEXT | {"maxLength": 4, "pattern": "^mill$"})
    assert assistant.complete("s", "u", picky) is None
    assert assistant.complete("s", "z " * 5000, WORD) is None


def test_a_folder_is_loaded_when_another_model_is_at_hand(tmp_path):
    name, passes = f"hf/{tiny.save(tmp_path / 'writer', seed=1)}", []
    assistant = open_assistant(name, Judging(), Hardware(), tiny.subject())
    with tiny.subject().hooked({0: passes.append}):
        assert assistant.complete("s", "u", record(sure={"type": "boolean"})) is not None
    assert (assistant.name, assistant.spend_usd, passes) == (name, 0.0, [])


def test_importing_it_needs_no_torch():
    code = "import sys, workspacebench.pipeline.assistant; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
