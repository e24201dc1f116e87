"""Token ids made from text files, against the tokenizers package."""

import json
import random

import numpy as np
import pytest
from tokenizers import AddedToken as Added
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers, processors

from harness import graphs, samples, zoo

ALPHABETS = [
    "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÉÎÕÜİıŁłŒœŠšŽžǅ",
    "aeiouAEIOU\u0300\u0301\u0302\u0308\u0323\u0327",
    "的一是不了人我在有他这中大来上国個們說時𠀀𠮷，。！？「」",
    "あいうえおかがきぎカタカナパピプーｶﾀｶﾅ",
    "한국어문장입니다값\u1100\u1161\u11a8",
    "абвгдеёжзийЖЙЯΑΒΓΣσςάέή",
    "ابتثجحخدسشعفقكلمنهويًٌَّשלוםְִ",
    "कखगचजटडतनपमरसहािीुेों्กขคงจนมยรั่้ำ",
    "😀🎉👍🏽❤️‍🔥👨‍👩‍👧🇫🇷✨©™",
    "0123456789²½Ⅳ٣４.,-%$€",
    "“”‘’…–—«»¿¡·•§ﬁﬂ№",
    " \t\u00a0\u2003\u3000\u200b\u200d\u00ad\u2028\u0085\x0b\x0c\x1c\x07\x7f\ufffd\ue000",
]
SNIPPETS = [
    "for (int i = 0; i < n; ++i) { sum += a[i]*2.5e-3; }",
    "    def __init__(self, *args, **kw):  # note",
    "https://example.com/a_b?x=1&y=%20#top",
    '{"key": [1, null, "v\\n"]}',
    "I'm sure they'll say it's DON'T, we'd've",
    "x" * 120,
    "1234567890123",
    "[CLS] [MASK][SEP] [mask] <|endoftext|> <|im_start|>user",
]


def varied_lines(count, gaps=("", " ", " ", "  ", "\t")):
    """English with accents, CJK, emoji, code and odd spaces mixed in."""
    pick = random.Random(0)
    english = samples.sentences("eval")

    def part():
        kind = pick.random()
        if kind < 0.6:
            return "".join(pick.choices(pick.choice(ALPHABETS), k=pick.randint(1, 12)))
        return pick.choice(SNIPPETS if kind < 0.8 else english)

    return [
        "".join(part() + pick.choice(gaps) for _ in range(pick.randint(1, 6)))
        + pick.choice("a.é中")
        + pick.choice(gaps)
        for _ in range(count)
    ]


@pytest.fixture
def encode(qtool, tmp_path):
    """encode(lines, file name, tokenizer, *flags) returns the ids and the type ids of each line."""
    graph = """g (int64[1,n] input_ids, int64[1,n] token_type_ids, int64[1,n] attention_mask)
        => (int64[1,n] ids, int64[1,n] types, int64[1,n] mask) {
        ids = Identity(input_ids) types = Identity(token_type_ids) mask = Identity(attention_mask) }"""
    model = graphs.save(graphs.parse(graph), tmp_path / "m.onnx")

    def run(lines, name, tokenizer, *flags):
        (tmp_path / name).write_bytes("\n".join(lines).encode())
        flags = ("--tokenizer", tokenizer, "--pad-to-max-length", *flags)
        qtool("run", model, "--data", tmp_path / name, "-o", tmp_path / "out.npz", *flags)
        out = np.load(tmp_path / "out.npz")
        rows = zip(out["ids"], out["types"], out["mask"].astype(bool), strict=True)
        return [(ids[mask].tolist(), types[mask].tolist()) for ids, types, mask in rows]

    return run


def assert_same(got, tokenizer, texts, limit):
    reference = Tokenizer.from_file(str(tokenizer))
    reference.no_padding()
    reference.enable_truncation(limit)
    for text, ours, want in zip(texts, got, reference.encode_batch(texts), strict=True):
        assert ours == (want.ids, want.type_ids), ascii(text)


@pytest.mark.parametrize("repo", [zoo.MINILM, zoo.DISTILGPT2, zoo.SMOLLM2])
def test_ids_equal_the_tokenizers_package(encode, repo):
    lines, tokenizer = varied_lines(2000), zoo.tokenizer(repo)
    assert_same(encode(lines, "lines.txt", tokenizer, "--max-length", 400), tokenizer, lines, 400)


@pytest.mark.parametrize("limit", [24, 25])
def test_pairs_from_json_lines(encode, limit):
    texts, tokenizer = varied_lines(400), zoo.tokenizer(zoo.MINILM)
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    lines = [json.dumps({"q": q, "a": a, "score": 1}) for q, a in pairs]
    got = encode(lines, "pairs.jsonl", tokenizer, "--text-key", "q,a", "--max-length", limit)
    assert_same(got, tokenizer, pairs, limit)


def like_qwen(t):
    words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    split = pre_tokenizers.Split(Regex(words + r"|\s+(?!\S)|\s+"), "isolated")
    t.normalizer = normalizers.NFC()
    t.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    template = processors.TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 50256)])
    t.post_processor = processors.Sequence([processors.ByteLevel(), template])


def like_roberta(t):
    t.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    t.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    t.add_special_tokens([Added("[MASK]", lstrip=True), Added("[CLS]", rstrip=True)])
    t.add_tokens([Added("the", single_word=True)])


def built_from_parts(t):
    steps = [normalizers.NFKD(), normalizers.Lowercase(), normalizers.StripAccents()]
    t.normalizer = normalizers.Sequence(steps)
    t.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), pre_tokenizers.Digits()])
    t.post_processor = processors.BertProcessing(("[SEP]", 102), ("[CLS]", 101))
    t.add_tokens(["Example.COM"])


def cased(t):
    t.normalizer = normalizers.BertNormalizer(lowercase=False)


@pytest.mark.parametrize(
    ("repo", "change"),
    [(zoo.DISTILGPT2, like_qwen), (zoo.DISTILGPT2, like_roberta), (zoo.MINILM, built_from_parts), (zoo.MINILM, cased)],
)
def test_other_components(encode, tmp_path, repo, change):
    changed, path = Tokenizer.from_file(str(zoo.tokenizer(repo))), tmp_path / "tokenizer.json"
    change(changed)
    changed.save(str(path))
    texts = varied_lines(500, gaps=("", " ", "  ", "\n", " \r\n\n "))
    assert_same(encode(map(json.dumps, texts), "texts.jsonl", path, "--max-length", 400), path, texts, 400)
