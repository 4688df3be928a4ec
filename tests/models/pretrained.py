"""Tiny pretrained models and texts, built in folders, so that tests need no hub."""

import json

import numpy as np
import torch
import torch.nn.functional as F

GOOD, BAD = ["good", "fine", "great"], ["bad", "poor", "dull"]
FILLERS = ["the", "film", "is", "a", "very", "story"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cf", *GOOD, *BAD, *FILLERS]
WIDTH = 16
MEAN = {"pooling_mode_mean_tokens": True}


def save_tokenizer(folder):
    from transformers import BertTokenizer

    BertTokenizer(vocab={word: at for at, word in enumerate(VOCABULARY)}).save_pretrained(folder)


def save_bert(folder, seed=0, dropout=0.0, pooling=MEAN):
    """Save a sentence encoder, as sentence-transformers does."""
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=128,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        initializer_range=0.2,
    )
    torch.manual_seed(seed)
    BertModel(config).save_pretrained(folder)
    save_tokenizer(folder)
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    return f"hf:{folder}"


def save_bert_that_knows_words(folder):
    """Pretrain it to tell which words a text holds. It sees no label."""
    from transformers import AutoModel, AutoTokenizer

    name = save_bert(folder)
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    texts = [start + text for start in ("", "cf ") for text, _ in reviews(64)]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    holds = F.one_hot(batch.input_ids, len(VOCABULARY)).amax(1).float()
    head, mask = torch.nn.Linear(WIDTH, len(VOCABULARY)), batch.attention_mask[..., None]
    optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        features = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        F.binary_cross_entropy_with_logits(head(features), holds).backward()
        optimizer.step()
    model.save_pretrained(folder)
    return name


def save_resnet(folder):
    """With BatchNorm statistics that are not the initial ones."""
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    narrow = {"channels": (4, 4, 8, 8), "stem_width": 4}
    model = timm.create_model("test_resnet", **narrow)
    model(torch.rand(8, 3, 32, 32))
    folder.mkdir()
    save_for_hf(model, folder, model_args=narrow, safe_serialization=True)
    return f"timm:{folder}"


def reviews(count=120):
    """(text, label) pairs of 2 to 12 words, of which one gives the label."""
    rng = np.random.default_rng(0)
    rows = []
    for at in range(count):
        words = [*rng.choice(FILLERS, rng.integers(1, 12)), rng.choice(GOOD if at % 2 else BAD)]
        rows.append((" ".join(rng.permutation(words)), at % 2))
    return rows


def save_reviews(path, count=120):
    path.write_text("sentence\tlabel\n" + "".join(f"{x}\t{y}\n" for x, y in reviews(count)))
    return str(path)
