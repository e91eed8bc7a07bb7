"""Pretrained networks give the vectors of their own libraries. Each is tiny, and made here."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.preprocessing import normalize

from dagefast import InputError
from dagefast.core.context import no_progress
from dagefast.encode import embedder as embedding
from dagefast.encode.embedder import Embedder
from dagefast.encode.networks import identify
from dagefast.ops.devices import CPU

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "card", "lost", "app", "query", ":"]
TEXTS = ["lost card", "app", "card app lost app card lost lost app card"]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
VISION = {**SIZES, "image_size": 16, "patch_size": 4}
PIXELS = np.random.default_rng(0).integers(256, size=(2, 20, 30, 3), dtype=np.uint8)


@pytest.fixture
def transformers():
    import transformers

    torch.manual_seed(0)
    return transformers


@pytest.fixture
def bert(transformers, tmp_path):
    config = transformers.BertConfig(vocab_size=len(WORDS), **SIZES)
    transformers.BertModel(config).save_pretrained(folder := tmp_path / "bert")
    transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)}).save_pretrained(folder)
    return folder


def embed(folder, items, bfloat16=False, **changes):
    embedder = replace(Embedder.from_name(str(folder), CPU), bfloat16=bfloat16, **changes)
    return embedder(items, CPU, no_progress)[0]


def sentence_model(bert, pooling):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    parts = [modules.Transformer(str(bert), max_seq_length=8), modules.Pooling(8, pooling)]
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    model = SentenceTransformer(modules=[*parts, modules.Dense(8, 5)], device="cpu", **prompts)
    model.save(str(folder := bert.parent / "sentences"), create_model_card=False)
    return model, folder


@pytest.mark.parametrize("pooling", ["cls", "max", "lasttoken"])
def test_texts_get_the_pooling_modules_length_and_prompt_of_their_model(bert, pooling):
    model, folder = sentence_model(bert, pooling)
    want = model.encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(embed(folder, TEXTS), want, atol=1e-5)


def test_a_folders_revision_covers_its_modules_and_its_vocabulary(bert):
    _, folder = sentence_model(bert, "mean")
    revisions = {identify(str(folder), own_pooling=True)}
    for file in ("1_Pooling/config.json", "2_Dense/model.safetensors", "vocab.txt"):
        (folder / file).write_text("{}")
        revisions.add(identify(str(folder), own_pooling=True))
    assert len(revisions) == 4


def test_a_module_of_the_folders_own_is_never_run(bert):
    _, folder = sentence_model(bert, "mean")
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    (folder / "modules.json").write_text('[{"idx": 0, "name": "0", "path": "", "type": "own.M"}]')
    with pytest.raises(InputError, match="no code of its own"):
        embed(folder, TEXTS)
    assert not (folder / "ran").exists()


def test_a_released_model_keeps_the_mean_of_its_tokens(transformers, bert):
    model, folder = sentence_model(bert, "max")
    assert embed(folder, TEXTS).shape == (3, 5)  # which are cached, and must not be taken
    released = Embedder(*identify(str(folder), own_pooling=False), "text", 8)
    network = transformers.AutoModel.from_pretrained(bert)
    tokens = [model.tokenizer(text, return_tensors="pt") for text in TEXTS[:2]]
    want = [network(**each).last_hidden_state[0].mean(0).detach() for each in tokens]
    np.testing.assert_allclose(released(TEXTS[:2], CPU, no_progress)[0], normalize(want), atol=1e-5)


def image_model(transformers, name):
    t, square = transformers, {"size": {"height": 16, "width": 16}, "image_mean": [0.1, 0.2, 0.3]}
    if name == "swin":
        config = t.SwinConfig(image_size=16, embed_dim=8, depths=[1], num_heads=[1], window_size=2)
        return t.SwinModel(config), t.ViTImageProcessorPil(**square)
    if name == "siglip":
        config = t.SiglipVisionConfig(**VISION)
        return t.SiglipVisionModel(config), t.SiglipImageProcessorPil(**square)
    if name == "clip":
        config = t.CLIPConfig(text_config=SIZES, vision_config=VISION)
        return t.CLIPModel(config), t.CLIPImageProcessorPil(size=18, crop_size=16)
    return t.ViTForImageClassification(t.ViTConfig(**VISION)), t.ViTImageProcessorPil(**square)


def test_a_masked_autoencoder_sees_all_patches(transformers, tmp_path, monkeypatch):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION, initializer_range=1.0))
    model.save_pretrained(folder := tmp_path / "mae")
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    first = embed(folder, PIXELS)
    monkeypatch.setenv("DAGEFAST_CACHE", str(tmp_path / "another cache"))
    np.testing.assert_allclose(embed(folder, PIXELS), first, atol=1e-5)


@pytest.mark.parametrize("name", ["swin", "siglip", "clip", "a classifier without a pooler"])
def test_images_get_the_processor_and_pooling_of_their_model(transformers, tmp_path, name):
    model, processor = image_model(transformers, name)
    model.eval().save_pretrained(tmp_path)
    settings = {"image_processor": json.loads(processor.to_json_string())}
    (tmp_path / "processor_config.json").write_text(json.dumps(settings))
    pixels = processor(list(map(Image.fromarray, PIXELS)), return_tensors="pt")["pixel_values"]
    if hasattr(model, "vit"):
        want = model.vit(pixels).last_hidden_state[:, 0]
    else:
        want = getattr(model, "vision_model", model)(pixels).pooler_output
    Image.fromarray(PIXELS[1]).save(file := tmp_path / "image.png")
    vectors = embed(tmp_path, [PIXELS[0], str(file)])
    np.testing.assert_allclose(vectors, normalize(want.detach()), atol=1e-5)


def test_a_released_model_keeps_its_first_patch_of_a_square(transformers, tmp_path):
    model, processor = image_model(transformers, "swin")
    model.eval().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    own = embed(tmp_path, PIXELS[:1])
    square = np.array(Image.fromarray(PIXELS[0]).resize((16, 16), Image.Resampling.BICUBIC))
    x = torch.tensor((square / 255 - [0.1, 0.2, 0.3]) / 0.5).float().permute(2, 0, 1)[None]
    want = normalize(model(x).last_hidden_state[:, 0].detach())
    np.testing.assert_allclose(embed(tmp_path, PIXELS[:1], own_pooling=False), want, atol=1e-5)
    assert not np.allclose(own, want, atol=1e-2)


def test_an_image_model_without_settings_is_refused(transformers, tmp_path):
    image_model(transformers, "swin")[0].save_pretrained(tmp_path)
    with pytest.raises(InputError, match="image processor"):
        embed(tmp_path, PIXELS)


def test_bfloat16_is_close_and_never_reaches_a_model_that_was_fitted_without_it(bert, monkeypatch):
    monkeypatch.setattr(embedding, "has_bfloat16", lambda: True)  # torch emulates it if need be
    model, folder = sentence_model(bert, "mean")
    want = model.encode(TEXTS, normalize_embeddings=True)
    assert Embedder.from_name(str(folder), CPU).bfloat16
    rounded = embed(folder, TEXTS, bfloat16=True)
    assert 1e-4 < np.abs(rounded - want).max() < 0.03
    np.testing.assert_allclose(exact := embed(folder, TEXTS), want, atol=1e-5)
    np.testing.assert_array_equal(embed(folder, TEXTS, bfloat16=True), exact)  # from the cache


def test_bfloat16_needs_the_processor_and_a_network_that_bears_it(bert, monkeypatch):
    model, folder = sentence_model(bert, "mean")
    monkeypatch.setattr(embedding, "has_bfloat16", lambda: False)
    assert not Embedder.from_name(str(folder), CPU).bfloat16
    want = model.encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(embed(folder, TEXTS, bfloat16=True), want, atol=1e-5)

    monkeypatch.setattr(embedding, "has_bfloat16", lambda: True)
    with torch.no_grad():  # two large terms whose small difference decides the vector
        model[0].auto_model.encoder.layer[0].output.LayerNorm.bias[:2] = 1e4
        model[2].linear.weight[:, :2] = torch.tensor([1.0, -1.0])
        model[2].linear.bias.zero_()
    model.save(str(fragile := bert.parent / "fragile"), create_model_card=False)
    assert not Embedder.from_name(str(fragile), CPU).bfloat16
