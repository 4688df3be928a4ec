"""Pretrained models of transformers (`hf:`) and timm (`timm:`). They need the extra `hf`."""
