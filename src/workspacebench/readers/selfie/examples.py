"""The adapter's training text, and the phrase that each of its cells is labelled with."""

import math
import random
import tomllib
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import regex
from spellchecker import SpellChecker

from workspacebench.core.items import Item
from workspacebench.core.seeds import seed_for, shuffled
from workspacebench.readers.budget import batched
from workspacebench.readers.corpus import Passage
from workspacebench.readers.leakage import has_bank_prompt, is_bank_gold
from workspacebench.readers.phrases import LONGEST_PHRASE, runs
from workspacebench.readers.residuals import spelled
from workspacebench.subject.model import Subject

_DATA = Path(__file__).parent / "data"
_LANGUAGES = {"fr": 4, "es": 4, "de": 4, "it": 4, "pt": 4, "nl": 1, "ru": 1}
"""Each language's share of the foreign words."""
_VOWELS = "aeiou"
_LINES_PER_TEXT = 5

T = TypeVar("T")


class Task(IntEnum):
    """What the adapter is asked of a cell."""

    READ = 0
    """The phrase that ends at this token, spelt rightly."""
    NEXT = 1
    """The phrase that starts after it."""
    TOPIC = 2
    """What the text up to it names or describes."""


class Label(NamedTuple):
    position: int
    task: Task
    phrase: str


class Example(NamedTuple):
    ids: tuple[int, ...]
    labels: tuple[Label, ...]
    shared: int = 0
    """How many leading tokens other examples have too."""


class _Span(NamedTuple):
    """The tokens that end after character `start`, and by character `end`, take this label."""

    start: int
    end: int
    task: Task
    phrase: str


class _Line(NamedTuple):
    text: str
    spans: tuple[_Span, ...]


def written_examples(subject: Subject, seed: int, share: float) -> list[Example]:
    """Examples from the package's own text, shuffled. `share` scales how many there are."""
    texts: list[tuple[_Line, bool]] = []
    for make, count, is_chat in _SOURCES:
        rng = random.Random(seed_for("selfie", make.__name__, seed))
        lines = list(islice(make(rng), math.ceil(count * share)))
        for group in batched(lines, 1 if is_chat else _LINES_PER_TEXT):
            texts.append((_joined(group, rng.choice("\n\n ")), is_chat))
    examples = [
        _chat_example(subject, line, seed) if is_chat else _plain_example(subject, line)
        for line, is_chat in texts
        if line.spans and not has_bank_prompt(line.text)
    ]
    return shuffled(filter(lambda example: example.labels, examples), seed)


def running_examples(subject: Subject, passages: Iterable[Passage]) -> list[Example]:
    """Examples from a corpus, whose phrases are its short runs of content words."""
    examples = []
    for ids in passages:
        text, ends = spelled(subject, ids)
        if labels := _labels(ends, _running_spans(text)):
            examples.append(Example(ids, labels))
    return examples


def _labels(ends: Sequence[int], spans: Iterable[_Span]) -> tuple[Label, ...]:
    """`ends` are where the tokens end. The first token is left out, as it is an attention sink."""
    labels = []
    for start, end, task, phrase in spans:
        positions = range(max(1, bisect_right(ends, start)), bisect_right(ends, end))
        if not is_bank_gold(phrase):
            chosen = positions if task is Task.TOPIC else positions[-1:]
            labels += [Label(position, task, phrase) for position in chosen]
    return tuple(labels)


def _plain_example(subject: Subject, line: _Line) -> Example:
    prompt = subject.renderer.render(Item(id="example", text=line.text))
    offsets = prompt.offsets[: subject.context]
    return Example(prompt.ids[: subject.context], _labels([end for _, end in offsets], line.spans))


def _chat_example(subject: Subject, line: _Line, seed: int) -> Example:
    """The line is a user's turn. Its topic also labels the template and the reply's opening."""
    reply = shuffled(_frames()["replies"], seed, line.text)[0]
    prompt = subject.renderer.render(
        Item(id="example", render="chat", text=line.text, prefill=reply)
    )
    start, end = prompt.spans["user"]
    ends = [last - start for _, last in prompt.offsets[: subject.context]]
    rest = _Span(end - start, len(prompt.text), Task.TOPIC, line.spans[-1].phrase)
    return Example(prompt.ids[: subject.context], _labels(ends, [*line.spans, rest]), prompt.shared)


def _joined(lines: Iterable[_Line], separator: str) -> _Line:
    """Without the lines that are about a gold, which would have no label."""
    text, spans = "", []
    for line in lines:
        if any(is_bank_gold(span.phrase) for span in line.spans):
            continue
        text += separator if text else ""
        spans += [s._replace(start=s.start + len(text), end=s.end + len(text)) for s in line.spans]
        text += line.text
    return _Line(text, tuple(spans))


def _framed(frame: str, shown: str, phrase: str, *tasks: Task) -> _Line:
    """`shown` in the frame: the phrase itself, a misspelling of it or a description of it."""
    before = frame.partition("{}")[0]
    text = frame.replace("{}", shown)
    end = len(before) + len(shown)
    extent = {
        Task.READ: (len(before), end),
        Task.NEXT: (end, len(text)),
        Task.TOPIC: (end, len(text)),
    }
    return _Line(text, tuple(_Span(*extent[task], task, phrase) for task in tasks))


def _mentions(rng: random.Random) -> Iterator[_Line]:
    for phrase in _english(rng, named=0.3):
        yield _framed(rng.choice(_frames()["mentions"]), phrase, phrase, Task.READ, Task.TOPIC)


def _requests(rng: random.Random) -> Iterator[_Line]:
    for phrase in _english(rng, named=0.2):
        yield _framed(rng.choice(_frames()["requests"]), phrase, phrase, Task.READ, Task.TOPIC)


def _repeats(rng: random.Random) -> Iterator[_Line]:
    for phrase in _english(rng, named=0.8):
        yield _framed(rng.choice(_frames()["repeats"]), phrase, phrase, Task.NEXT)


def _slips(rng: random.Random) -> Iterator[_Line]:
    for phrase in _english(rng, named=0.5):
        yield _framed(rng.choice(_frames()["leads"]), misspelt(phrase, rng), phrase, Task.READ)


def _foreign_words(rng: random.Random) -> Iterator[_Line]:
    """Each follows two of its language's commonest words, and most are misspelt."""
    while True:
        (language,) = rng.choices(list(_LANGUAGES), list(_LANGUAGES.values()))
        words = _by_frequency(language)
        for word in rng.sample([word for word in words[:5000] if len(word) > 5], _LINES_PER_TEXT):
            word = word.capitalize() if language == "de" and rng.random() < 0.5 else word
            shown = misspelt(word, rng) if rng.random() < 0.8 else word
            yield _framed(" ".join([*rng.sample(words[:25], 2), "{}"]), shown, word, Task.READ)


def _scenes(rng: random.Random) -> Iterator[_Line]:
    """A sentence that implies a concept. Its last third has the label."""
    for concept, text in _endless(_pairs("scenes"), rng):
        yield _Line(text, (_Span(len(text) * 2 // 3, len(text), Task.TOPIC, concept),))


def _chat_scenes(rng: random.Random) -> Iterator[_Line]:
    return _scenes(rng)


def _descriptions(rng: random.Random) -> Iterator[_Line]:
    for phrase, text in _endless(_pairs("descriptions"), rng):
        if rng.random() < 0.6:
            yield _framed(rng.choice(_frames()["naming"]), text, phrase, Task.NEXT)
        else:
            yield _framed(rng.choice(_frames()["describing"]), text, phrase, Task.TOPIC)


_SOURCES = (  # each with how many lines it gives, and whether a line is a user's turn
    (_mentions, 2600, False),
    (_requests, 450, True),
    (_repeats, 300, False),
    (_slips, 1600, False),
    (_foreign_words, 1800, False),
    (_scenes, 400, False),
    (_chat_scenes, 100, True),
    (_descriptions, 460, False),
)


def _running_spans(text: str) -> Iterator[_Span]:
    sentence: list[str] = []
    for is_content, words in runs(text):
        start, end = words[0].start(), words[-1].end()
        if is_content and len(words) <= LONGEST_PHRASE and end < len(text):
            sentence.append(phrase := text[start:end])
            yield _Span(0, start, Task.NEXT, phrase)
            yield _Span(start, end, Task.READ, phrase)
        elif stops := [word for word in words if word[0] in ".!?\n"]:
            yield from (_Span(*stops[0].span(), Task.TOPIC, phrase) for phrase in sentence[-3:])
            sentence = []


def misspelt(phrase: str, rng: random.Random) -> str:
    """With one slip in the last word, after its first letter."""
    first = phrase.rfind(" ") + 2
    if len(phrase) - first < 3:
        return phrase
    at = rng.randrange(first, len(phrase) - 1)
    head, letter, tail = phrase[:at], phrase[at], phrase[at + 1 :]
    slips = [
        head + tail,
        head + tail[0] + letter + tail[1:],
        head + rng.choice(_VOWELS) + tail if letter in _VOWELS else head + letter * 2 + tail,
        regex.sub(r"(\p{L})\1", r"\1", phrase, count=1),
        regex.sub(r"\p{M}", "", unicodedata.normalize("NFD", phrase)),
    ]
    return rng.choice([slip for slip in slips if slip != phrase])


def _english(rng: random.Random, named: float) -> Iterator[str]:
    """Phrases of the package's lists, a share `named` of the time, or else common words."""
    listed = (_DATA / "phrases.txt").read_text("utf-8").splitlines()
    listed += [phrase for phrase, _ in _pairs("descriptions")]
    common = _by_frequency("en")[300:14_000]
    plain = [word for word in common if not word.endswith(("ed", "ing", "ly", "s"))]
    phrases, words = _endless(listed, rng), _endless(plain, rng)
    while True:
        yield next(phrases if rng.random() < named else words)


def _endless(values: Sequence[T], rng: random.Random) -> Iterator[T]:
    while True:
        yield from rng.sample(values, len(values))


@cache
def _by_frequency(language: str) -> list[str]:
    counts = Counter(SpellChecker(language=language).word_frequency.dictionary)
    return [word for word, _ in counts.most_common(20_000) if word.isalpha()]


@cache
def _frames() -> dict[str, list[str]]:
    return tomllib.loads((_DATA / "frames.toml").read_text("utf-8"))


@cache
def _pairs(name: str) -> list[tuple[str, str]]:
    """A file's `phrase: text` lines."""
    lines = (_DATA / f"{name}.txt").read_text("utf-8").splitlines()
    return [(phrase, text) for phrase, _, text in (line.partition(": ") for line in lines)]
