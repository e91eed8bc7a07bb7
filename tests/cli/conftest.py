import pytest
import torch


@pytest.fixture
def tiny_model():
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "card", "transfer", "app"]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=len(words), intermediate_size=8, **sizes)).save_pretrained(
        "bert"
    )
    BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained("bert")
    return "bert"
