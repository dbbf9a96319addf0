"""The warm-up must cover every kernel variant that serving uses. Launches are recorded, and not compiled."""

import random

import pytest
import torch

from m3kernels.triton_ops import launch, prefill, score, warmup

LIMITS = warmup.StepLimits(max_tokens=8192, max_requests=40, max_seq_len=1 << 20, max_decode_q_len=4)


def sample_step(generator):
    def sample_log_uniform(limit):
        return round(limit ** generator.random())

    request_count = sample_log_uniform(LIMITS.max_requests)
    is_decode = generator.random() < 0.5
    q_len = sample_log_uniform(LIMITS.max_decode_q_len if is_decode else LIMITS.max_tokens - request_count)
    seq_len = max(sample_log_uniform(LIMITS.max_seq_len), q_len)
    return warmup.DummyStep(request_count=request_count, q_len=q_len, seq_len=seq_len, is_decode=is_decode)


@pytest.mark.parametrize(("heads", "kv_heads", "dtype"), [(8, 1, torch.float8_e4m3fn), (64, 4, torch.bfloat16)])
def test_the_warmup_covers_random_steps(monkeypatch, heads, kv_heads, dtype):
    layer = warmup.LayerShape(heads=heads, kv_heads=kv_heads, cache_dtype=dtype, index_dtype=dtype)
    variants = set()

    def record_variant(self, *tensors):
        dtypes = tuple(None if tensor is None else tensor.dtype for tensor in tensors)
        variants.add((self.kernel.fn.__name__, dtypes, *self.constants.items()))

    def collect_variants(steps):
        variants.clear()
        for step in steps:
            warmup.run_dummy_step(layer, step, torch.device("meta"))
        return set(variants)

    monkeypatch.setattr(launch.Launch, "_dispatch", record_variant)
    monkeypatch.setattr(launch, "plan_cache", {})
    for module in (prefill, score):
        monkeypatch.setattr(module, "can_use_gluon", lambda *tensors: True)
    generator = random.Random(0)
    serving_variants = collect_variants(sample_step(generator) for _ in range(600))
    assert "shared_attention_kernel" in {name for name, *_ in serving_variants}
    assert serving_variants - collect_variants(warmup.list_steps(LIMITS)) == set()
