"""The OpenAI-compatible client against llama.cpp's real server, which enforces our schemas."""

import os
import shutil
import socket
import subprocess
import time
from dataclasses import replace
from http.client import HTTPConnection

import gguf
import numpy as np
import pytest
from scripted_server import COUNTRIES, about

from workspacebench.core.errors import JudgeSetupError
from workspacebench.core.judging import Pick, Question, Slot, Verdict
from workspacebench.judges.asking import ask
from workspacebench.judges.opening import Judges, JudgeSettings

pytestmark = pytest.mark.skipif(
    not shutil.which("llama-server"),
    reason="llama-server is not on PATH; `.ci/llama-server.sh DIR` installs it in DIR/bin",
)

KEY = "sk-llama-0123456789abcdef"
WIDTH, CONTEXT = 32, 4096
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "Peru"]
PERU = Pick(1, "Peru")


def token(text):
    return TOKENS.index(text if len(text) > 1 else f"<0x{ord(text):02X}>")


def weights():
    """Random, but leaning so that a reply ends: each string is "Peru", each list has one entry.

    Its favourite digit is 9, which no schema of ours allows, and its next is 2.
    """
    rng = np.random.default_rng(0)
    shapes = {"token_embd": (len(TOKENS), WIDTH), "output": (len(TOKENS), WIDTH)}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (WIDTH, WIDTH)
    tensors = {name: rng.normal(0, 0.005, shape) for name, shape in shapes.items()}
    embedding, output = tensors["token_embd"], tensors["output"]
    embedding[:, 0] = 1
    for text, lean in {'"': 4, "]": 3, "}": 3, "9": 2.5, "2": 2, ",": 1, "f": 1, " ": -1}.items():
        output[token(text), 0] = lean
    for axis, (before, after) in enumerate([('"', ["Peru"]), ("[", ["{", "2"])], 1):
        embedding[token(before), axis] = 1
        output[[token(text) for text in after], axis] = 9
    norms = ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
    return tensors | {name: np.ones(WIDTH) for name in norms}


def write_model(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, kinds.NORMAL])
    writer.add_add_space_prefix(False)
    for name, tensor in weights().items():
        writer.add_tensor(f"{name}.weight", tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_model(folder / "tiny.gguf")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -c {CONTEXT} -np 1 -t 1 --chat-template chatml"
    command = ["llama-server", "-m", folder / "tiny.gguf", "--api-key", KEY, *flags.split()]
    log = folder / "server.log"
    with log.open("w") as stream:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        server = subprocess.Popen(command, stdout=stream, stderr=stream, env=environment)
    try:
        give_up = time.monotonic() + 120
        while not is_ready(port):
            assert server.poll() is None and time.monotonic() < give_up, log.read_text()[-2000:]
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def judges(url, monkeypatch):
    monkeypatch.setenv("WSB_JUDGE_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return Judges(JudgeSettings("openai/tiny", url=url, rpm=1e9, concurrency=2))


@pytest.mark.parametrize(
    ("question", "verdict"),
    [
        (about(""), Verdict((PERU,))),
        (Question("choice", (), slots=(COUNTRIES,) * 2), Verdict((PERU, replace(PERU, slot=1)))),
        (Question("numbers", ()), Verdict((Pick(quote="Peru"),))),
        (Question("grade", (), slots=(Slot((("a trip",),)),)), None),
        (Question("claims", (), context="Chad"), Verdict((Pick(quote="Peru"),), "hallucinated")),
        (
            Question("overlap", (), slots=(COUNTRIES,)),
            Verdict(concepts=("Peru",), overlap=((0, 1, 0, 0, 0),)),
        ),
        (Question("summary", (), bag=True), Verdict(text="Peru")),
    ],
    ids=lambda value: getattr(value, "task", ""),
)
def test_every_task_is_answered_alone_and_packed(judges, question, verdict):
    questions = [replace(question, texts=(f"Peru {n} </s>\ud800",)) for n in range(4)]
    judge = judges.for_group()
    verdicts = judge.answer(questions[:1]) + judge.answer(questions[1:])
    if verdict is None:  # the label is left to the random weights
        verdict = Verdict((Pick(quote="Peru"),), verdicts[0].label, 2)
    assert verdicts == [verdict] * 4
    assert judge.answer(questions) == verdicts
    assert judges.used.calls == 3 and judges.used.input_tokens > 3000


def test_a_quote_that_the_model_made_up_is_void(judges):
    assert ask(judges.for_group(), [about("Peru"), about("Perugia")]) == [
        Verdict((PERU,)),
        Verdict(),
    ]


def test_a_pack_is_split_to_fit_the_context_and_what_cannot_fit_is_unjudged(judges):
    questions = [about(f"{n}" + "x" * size) for n, size in enumerate((900, 900, 900, CONTEXT))]
    assert judges.for_group().answer(questions) == [Verdict((PERU,))] * 3 + [None]


def test_a_wrong_key_is_a_set_up_error(judges, monkeypatch):
    monkeypatch.setenv("WSB_JUDGE_KEY", "sk-wrong")
    with pytest.raises(JudgeSetupError, match=r"HTTP 401.*WSB_JUDGE_KEY"):
        judges.check()
