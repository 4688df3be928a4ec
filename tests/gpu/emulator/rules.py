"""What CUDA refuses, and where it makes the host wait."""

import torch

from tests.gpu.emulator.memory import tensors_in

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"}
PRODUCTS |= {"convolution", "convolution_backward"}
_COPIES = {"copy", "_to_copy", "_foreach_copy"}
_INDEXING = {"index", "index_put", "_index_put_impl", "_unsafe_index"}
_TAKE_HOST_SCALARS = {
    *("add", "sub", "rsub", "mul", "div", "pow", "remainder", "floor_divide", "lerp"),
    *("eq", "ne", "lt", "le", "gt", "ge", "maximum", "minimum", "where"),
    *("fill", "masked_fill", "index_fill", "index_put", "_index_put_impl"),
    *("bitwise_and", "bitwise_or", "logical_and", "logical_or"),
}
_SYNCS = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_pinv", "linalg_lstsq"),
}


def enforce(card, op):
    """Raise as CUDA would for this `Operation`, and tell the card of each sync."""
    name, args = op.name, op.args
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.func.name(), "CUDA"):
        raise NotImplementedError(f"Could not run '{op.func}' with arguments from 'CUDA'")
    if name in _COPIES:
        ends = {t.is_cuda for t in op.tensors} | ({op.to_card} if op.device else set())
        waits = card.capture or not op.named.get("non_blocking")
        if len(ends) == 2 and op.tensors[0].numel() and waits:
            card.sync("copy")
        return
    if name.endswith("_like") or name.startswith("new_"):
        return
    indices = tensors_in(args[1]) if name in _INDEXING else []
    if indices and not args[0].is_cuda and any(index.is_cuda for index in indices):
        raise RuntimeError("indices should be either on cpu or on the same device as the tensor")
    for tensor in (t for t in op.tensors if not t.is_cuda):
        if any(tensor is index for index in indices):
            card.sync("upload of indices")
        elif not _may_stay_on_the_host(tensor, op):
            raise RuntimeError(f"Expected all tensors to be on the same device ({op.func})")
    masks = any(index.dtype == torch.bool for index in indices)
    fills = name != "index" and len(indices) == 1 and not args[2].is_cuda and not args[2].dim()
    if name in _SYNCS or (masks and not fills):
        card.sync(name)
    if name in PRODUCTS and not op.tensors[0].is_floating_point():
        raise NotImplementedError(f'"{name}_cuda" not implemented for {op.tensors[0].dtype}')


def _may_stay_on_the_host(tensor, op):
    if op.name == "cat":
        return tensor.shape == (0,)
    read = not any(tensor is written for written in op.written)
    return tensor.dim() == 0 and op.name in _TAKE_HOST_SCALARS and read


def check_generator(card, op):
    generator = op.kwargs.get("generator")
    on_card = op.to_card or (op.device is None and any(t.is_cuda for t in op.tensors))
    if generator is not None and (generator._cdata in card.generators) != on_card:
        want, got = ("cuda", "cpu") if on_card else ("cpu", "cuda")
        raise RuntimeError(f"Expected a '{want}' device type for generator but found '{got}'")
