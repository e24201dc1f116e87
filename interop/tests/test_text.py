"""Token ids made from text files, against the tokenizers package."""

import json
import random
import subprocess

import numpy as np
import pytest
from tokenizers import AddedToken as Added
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

from harness import graphs, newest, samples, zoo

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
    "ＡＢｃｄ１２！？ﾊﾞﾟ㈱㌔①ªǆ™▁\ufeff\u0301\u0308",
    "தமிழ்ொகாবাংলা়্ქართულიአማርኛབོད་ếệữ",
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
    "<s>a</s> b <mask> <pad><unk> <extra_id_0>c <|en|>",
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


T5 = "google-t5/t5-small"
QUICK = [zoo.MINILM, zoo.SMOLLM2, T5]
OTHERS = [
    "google/flan-t5-small",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "openai/whisper-tiny",
    "facebook/bart-large-cnn",
    "openai-community/gpt2",
    "sentence-transformers/all-mpnet-base-v2",
    "google-bert/bert-base-multilingual-cased",
]
PUBLISHED = [*QUICK, *(pytest.param(repo, marks=pytest.mark.full) for repo in OTHERS)]


@pytest.mark.parametrize("repo", PUBLISHED)
def test_ids_equal_the_tokenizers_package(encode, repo):
    lines, tokenizer = varied_lines(1500), zoo.tokenizer(repo)
    assert_same(encode(lines, "lines.txt", tokenizer, "--max-length", 400), tokenizer, lines, 400)


def varied_pairs(count):
    texts = varied_lines(2 * count)
    return list(zip(texts[::2], texts[1::2], strict=True))


def encode_pairs(encode, pairs, tokenizer, limit):
    lines = [json.dumps({"q": q, "a": a, "score": 1}) for q, a in pairs]
    return encode(lines, "pairs.jsonl", tokenizer, "--text-key", "q,a", "--max-length", limit)


@pytest.mark.parametrize("repo", PUBLISHED)
@pytest.mark.parametrize("limit", [pytest.param(24, marks=pytest.mark.full), 25])
def test_pairs_from_json_lines(encode, repo, limit):
    pairs, tokenizer = varied_pairs(200), zoo.tokenizer(repo)
    assert_same(encode_pairs(encode, pairs, tokenizer, limit), tokenizer, pairs, limit)


SAVE_AND_ENCODE = """
import json, sys
from tokenizers import Tokenizer, Truncation
tokenizer = Tokenizer.from_file(sys.argv[1])
tokenizer.save(sys.argv[2])
rows = tokenizer.compile().encode_batch(json.load(sys.stdin), padding=None, truncation=Truncation(int(sys.argv[3])))
json.dump([(row.ids, row.type_ids) for row in rows], sys.stdout)
"""


def assert_same_once_saved_by_newest(encode, tokenizer, saved):
    pairs, limit = varied_pairs(300), 200
    command = [newest.python(), "-c", SAVE_AND_ENCODE, tokenizer, saved, str(limit)]
    rows = json.loads(subprocess.check_output(command, input=json.dumps(pairs), text=True))
    assert json.loads(saved.read_text())["version"] == "2.0"
    for pair, ours, want in zip(pairs, encode_pairs(encode, pairs, saved, limit), rows, strict=True):
        assert list(ours) == want, ascii(pair)


@pytest.mark.parametrize("repo", PUBLISHED)
def test_files_that_tokenizers_1_saves(encode, tmp_path, repo):
    assert_same_once_saved_by_newest(encode, zoo.tokenizer(repo), tmp_path / "saved.json")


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


def like_bloom(t):
    split = pre_tokenizers.Split(Regex(r" ?[^(\s|[.,!?…。，])]+|\s+$"), "isolated")
    t.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])


def like_albert(t):
    steps = [normalizers.Nmt(), normalizers.Replace("''", '"'), normalizers.NFKD(), normalizers.Strip(), t.normalizer]
    t.normalizer = normalizers.Sequence(steps)
    t.pre_tokenizer = pre_tokenizers.Metaspace()


def split_every_way(t):
    steps = [
        pre_tokenizers.CharDelimiterSplit("x"),
        pre_tokenizers.Punctuation("contiguous"),
        pre_tokenizers.Split("e", "merged_with_previous"),
        pre_tokenizers.Split(Regex(r"\p{Lu}"), "merged_with_next"),
        pre_tokenizers.Split(Regex(r"[^o]+"), "removed", invert=True),
        pre_tokenizers.FixedLength(7),
    ]
    t.pre_tokenizer = pre_tokenizers.Sequence(steps)


def retrain(t, model, trainer, **options):
    """Learns from so few lines that many characters of the test stay unknown."""
    t.model = model
    specials = ["<unk>", *(f"<0x{b:02X}>" for b in range(256))]
    options |= {"vocab_size": 700, "special_tokens": specials, "show_progress": False}
    learner = Tokenizer.from_str(t.to_str())
    learner.train_from_iterator([*samples.sentences("calib")[:60], *varied_lines(5)], trainer(**options))
    t.model = learner.model
    t.add_special_tokens(["<s>", "</s>"])


def like_llama_2(t):
    t.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    t.pre_tokenizer = None
    retrain(t, models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True), trainers.BpeTrainer)


def like_mistral(t):
    t.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    retrain(t, models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True), trainers.BpeTrainer)


def marked_words(t):
    t.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    marks = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    retrain(t, models.BPE(unk_token="<unk>", fuse_unk=True), trainers.BpeTrainer, **marks)


def whole_words(t):
    t.pre_tokenizer = pre_tokenizers.Whitespace()
    retrain(t, models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer)


def unigram_with_bytes(t):
    pieces = [tuple(entry) for entry in json.loads(t.to_str())["model"]["vocab"]]
    t.model = models.Unigram([*pieces, *((f"<0x{b:02X}>", 0.0) for b in range(256))], 2, byte_fallback=True)


@pytest.mark.parametrize(
    ("repo", "change"),
    [
        *((zoo.DISTILGPT2, change) for change in (like_qwen, like_roberta, like_bloom)),
        *((zoo.DISTILGPT2, change) for change in (like_llama_2, like_mistral, marked_words, whole_words)),
        *((zoo.MINILM, change) for change in (built_from_parts, cased)),
        *((T5, change) for change in (like_albert, split_every_way, unigram_with_bytes)),
    ],
)
def test_other_components(encode, tmp_path, repo, change):
    changed, path = Tokenizer.from_file(str(zoo.tokenizer(repo))), tmp_path / "tokenizer.json"
    change(changed)
    changed.save(str(path))
    # Added tokens are numbered anew when a file is read, if the model has changed.
    Tokenizer.from_file(str(path)).save(str(path))
    texts = varied_lines(500, gaps=("", " ", "  ", "\n", " \r\n\n "))
    assert_same(encode(map(json.dumps, texts), "texts.jsonl", path, "--max-length", 400), path, texts, 400)
    assert_same_once_saved_by_newest(encode, path, tmp_path / "saved.json")


# One relies on the trimming of blocks, and the other on Python's methods, a namespace, a macro and tojson.
TEMPLATES = {
    "published": None,
    "lines": """{% for message in messages %}
    {% if message['role'] == 'user' %}
{{ '<|user|>\\n' + message['content'] + eos_token }}
    {% else %}
{# Others are named. #}
{{ message.role | capitalize }}: {{ message.content | trim }}{%- endif %}
{% if loop.last and add_generation_prompt %}
<|assistant|>
{% endif %}
{% endfor %}
""",
    "tools": """{%- macro turn(role) %}<|im_start|>{{ role }} {% endmacro %}
{%- set seen = namespace(last=-1) %}
{%- for m in messages[::-1] if m.role == "user" %}{% set seen.last = loop.index0 %}{% endfor %}
{{- bos_token ~ seen.last }}
{%- if tools is not none %}{% for tool in tools %}{{ tool | tojson }}{% endfor %}{% endif %}
{%- for m in messages %}{{ turn(m.role) }}{{ m.content.split("e")[-1].lstrip(" ") }}<|im_end|>{% endfor %}""",
}
TOOL = {"type": "function", "function": {"name": "météo", "parameters": {"z": 1, "a": [2.5, "<b>", None, True]}}}


@pytest.mark.parametrize("template", TEMPLATES)
def test_conversations_equal_apply_chat_template(encode, tmp_path, template):
    reference = AutoTokenizer.from_pretrained(zoo.SMOLLM2)
    reference.chat_template = TEMPLATES[template] or reference.chat_template
    # Templates are saved in a file of their own, or in tokenizer_config.json.
    reference.save_pretrained(tmp_path / "folder", save_jinja_files=template != "published")
    texts, roles = iter(varied_lines(300)), ["system", "user", "assistant", "user"]
    lines = [
        {"messages": [{"role": role, "content": next(texts)} for role in roles[i % 2 : 2 + i % 3]]}
        | ({"tools": [TOOL]} if i % 5 == 0 else {})
        for i in range(60)
    ]
    got = encode(map(json.dumps, lines), "chat.jsonl", tmp_path / "folder/tokenizer.json", "--max-length", 2000)
    for line, (ids, _) in zip(lines, got, strict=True):
        asked = line["messages"][-1]["role"] != "assistant"
        want = reference.apply_chat_template(line["messages"], line.get("tools"), add_generation_prompt=asked)
        assert ids == want, ascii(line)
