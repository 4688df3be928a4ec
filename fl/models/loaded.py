"""A digest of the weights that a plugin's model loads, as opposed to those that it draws."""

import hashlib
import json
import subprocess
import sys
from contextlib import redirect_stdout
from functools import lru_cache

from fl.settings import plugins, registry
from fl.streams import global_generators


@lru_cache(maxsize=64)
def loaded_digest(name: str, shape: tuple[int, ...], classes: int, as_of: object) -> str | None:
    """None if the model cannot be built, as when its file is absent. `as_of` keys the cache."""
    origin = registry.lookup("model", name).origin
    if "torch" in sys.modules or not (origin and plugins.is_named(origin)):
        return _digest(name, shape, classes)
    # Planning does not load torch.
    asked = json.dumps([str(origin.file), name, shape, classes])
    done = subprocess.run([sys.executable, "-m", __name__, asked], capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else None


def _digest(name: str, shape: tuple[int, ...], classes: int) -> str | None:
    """It covers the tensors that two seeds agree on. What is drawn may differ between CPUs."""
    import torch

    states = []
    for seed in range(2):
        with global_generators(seed=seed), redirect_stdout(sys.stderr):
            try:
                module = registry.lookup("model", name).value(shape, classes)
                states.append(module.state_dict())
            except Exception:  # The cell says why, once it is to be trained.
                return None
    parameters, hashed = dict(module.named_parameters()), hashlib.sha256()
    for key, tensor in states[0].items():
        plain = type(tensor) is torch.Tensor and not tensor.is_meta and not tensor.is_sparse
        if plain and key in states[1] and tensor.cpu().equal(states[1][key].cpu()):
            # A buffer may be computed, with last bits that differ between CPUs.
            values = tensor if key in parameters else tensor.bfloat16()
            hashed.update(key.encode() + values.cpu().double().numpy().tobytes())
    return hashed.hexdigest()[:12]


if __name__ == "__main__":
    file, model, sides, count = json.loads(sys.argv[1])
    plugins.load_plugins([file])
    print("\n" + json.dumps(_digest(model, tuple(sides), count)))  # Plugins print too.
