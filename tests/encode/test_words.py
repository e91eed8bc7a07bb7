import unicodedata

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.preprocessing import normalize

from dagefast.encode import words
from dagefast.encode.words import UNSPACED, Vocabulary

WORD = rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])+"
PHRASE = "The the CAT's x-y a_b 3.5 naïve nai\u0308ve ﬁn 日本語 ไทย हिन्दी 😀 a\u00a0b \0 \n"


def random_texts(n, seed):
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(PHRASE.split(" "), rng.integers(8))) for _ in range(n)]
    return [*texts, f"once{seed} once{seed}", ""]


def in_nfkc(texts):
    return [unicodedata.normalize("NFKC", text) for text in texts]


@pytest.mark.parametrize(("block_characters", "stride"), [(10**6, 1), (50, 1), (50, 2)])
def test_the_features_are_those_of_scikit_learn(monkeypatch, block_characters, stride):
    texts, new = random_texts(60, 0), random_texts(20, 1)
    monkeypatch.setattr(words, "_BLOCK_CHARACTERS", block_characters)
    monkeypatch.setattr(words, "_SAMPLE_TEXTS", 100 // stride)
    peer = TfidfVectorizer(token_pattern=WORD, sublinear_tf=True, min_df=2)
    peer.fit(in_nfkc(texts[::stride]))
    vocabulary, features = Vocabulary.fit_transform(texts)
    assert vocabulary.words == tuple(peer.get_feature_names_out())
    np.testing.assert_allclose(features.toarray(), peer.transform(in_nfkc(texts)).toarray())
    np.testing.assert_allclose(vocabulary(new).toarray(), peer.transform(in_nfkc(new)).toarray())


def test_only_the_commonest_words_are_kept(monkeypatch):
    monkeypatch.setattr(words, "_MAX_WORDS", 2)
    assert Vocabulary.fit_transform(["z b c a", "z b c a", "z c"])[0].words == ("c", "z")


def test_texts_without_a_repeated_word_have_no_features():
    vocabulary, features = Vocabulary.fit_transform(["one one", "two", ""])
    assert (vocabulary.words, features.shape) == ((), (3, 0))


@pytest.mark.parametrize("block_characters", [10**6, 50])
def test_n_grams_are_weighted_as_words_are_and_have_half_of_a_row(monkeypatch, block_characters):
    def n_grams(text):
        words = text.lower().replace("\0", " ").split()
        padded = f" {' '.join(words)} " if words else ""
        return [padded[i : i + n] for n in (2, 4) for i in range(len(padded) - n + 1)]

    monkeypatch.setattr(words, "_BLOCK_CHARACTERS", block_characters)
    texts, new = random_texts(60, 0), random_texts(20, 1)
    peers = [
        TfidfVectorizer(token_pattern=WORD, sublinear_tf=True, min_df=2),
        TfidfVectorizer(analyzer=n_grams, sublinear_tf=True, min_df=2, max_df=0.1),
    ]
    union = make_union(*peers).fit(in_nfkc(texts))
    vocabulary, features = Vocabulary.fit_transform(texts, n_grams=True)
    assert vocabulary.n_gram_count == len(peers[1].vocabulary_) > 20
    for got, own in [(features, texts), (vocabulary(new), new)]:
        has_word = peers[0].transform(in_nfkc(own)).toarray().any(axis=1, keepdims=True)
        want = normalize(union.transform(in_nfkc(own))).toarray() * has_word
        np.testing.assert_allclose(got.toarray(), want)


def test_long_texts_get_no_n_grams():
    texts = [100 * f"{text} one " for text in random_texts(60, 0)]
    assert Vocabulary.fit_transform(texts, n_grams=True)[0].n_gram_count == 0
