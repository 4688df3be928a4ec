"""A model seen as two flat vectors: its trainable parameters, and the buffers that learn."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor, nn

from fl.errors import InputError, unknown
from fl.models.fast_paths import FastPath
from fl.models.precision import true_float32
from fl.models.pretrained import shared_pass
from fl.models.pretrained.classifier import Classifier
from fl.models.pretrained.text import TextEncoder
from fl.models.probe import Layout, declared, in_mode, logits_in, probe, slot_of
from fl.models.stack import Stack, why_not_stackable
from fl.streams import stream, torch_seed

_STACK_VALUES = {"cpu": 2**23, "cuda": 2**28}
"""Parameters plus activations of the models that `evaluate` runs at once."""


class Network:
    def __init__(
        self,
        module: nn.Module,
        embedding: str | None = None,
        input_shape: tuple[int, ...] | None = None,
        rebuild: Callable[[int], nn.Module] | None = None,
        layout: Layout | None = None,
        classes: int | None = None,
    ) -> None:
        """Wrap a module.

        `embedding` names the layer whose input is the embedding. By default that is the head, the
        layer that gives the logits. `rebuild` makes a newly initialised module from a seed.
        """
        self.module, self.input_shape, self.classes = module, input_shape, classes
        self.pretrained = module if isinstance(module, Classifier) else None
        encoder = self.pretrained.encoder if self.pretrained else None
        self.text = encoder if isinstance(encoder, TextEncoder) else None
        """The text encoder, or None if the inputs are not text."""
        self._rebuild = rebuild
        if embedding is not None and embedding not in (names := dict(module.named_modules())):
            raise unknown("layer", embedding, names)
        if layout is None and input_shape is not None:
            layout = probe(module, sample_inputs(module, input_shape), classes)
        self.layout = layout = layout or declared(module)
        self.embedding_layer = layout.head if embedding is None else embedding
        self.parameters: list[Tensor] = [p for p in module.parameters() if p.requires_grad]
        self.shapes = layout.parameters
        self.layers = self.trainable = slices(layout.parameters)
        """The slice of an update that holds each tensor. `trainable` lists only parameters."""
        self.stat_layers = slices(layout.statistics)
        self.stat_columns: slice | None = None
        """The slice of an update that holds the statistics, or None if they are sent apart."""
        self.size = sum(p.numel() for p in self.parameters)
        self.activations = layout.activations
        self.screening = FastPath()
        """The fast path that lets `evaluate` use a GPU kernel. Set it before the first call."""
        self._stat_slots = [slot_of(module, name) for name in layout.statistics]

    @property
    def statistics(self) -> list[Tensor]:
        return [getattr(layer, key) for layer, key in self._stat_slots]

    @cached_property
    def why_not_stackable(self) -> str | None:
        if self.input_shape is None or self.embedding_layer != self.layout.head:
            return "its input shape is unknown, or its embedding is not the head's input"
        if self.pretrained:
            return shared_pass.why_not_stackable(self.pretrained, self.layout)
        return why_not_stackable(
            self.module, self.layout, sample_inputs(self.module, self.input_shape)
        )

    @cached_property
    def stackable(self) -> bool:
        return self.why_not_stackable is None

    def noise(self, uniform: Tensor) -> Tensor:
        """Turn uniform numbers in [0, 1) into random inputs. For text, each picks a token."""
        if self.text is None:
            return uniform
        return (uniform * self.text.vocabulary).long().clamp(max=self.text.vocabulary - 1)

    def require_embedding(self) -> str:
        """The name of the layer whose input is the embedding."""
        if self.embedding_layer is None:
            raise InputError(
                "The model has no embedding, since no one layer gives its logits. Let an nn.Linear "
                "give them; in fl.aggregate, `embedding=` names any layer."
            )
        return self.embedding_layer

    @cached_property
    def head(self) -> slice | Tensor:
        """The positions of the head's trainable parameters in an update. A frozen head has none."""
        layer = self.module.get_submodule(self.layout.head or self.require_embedding())
        own = {id(parameter) for parameter in layer.parameters()}
        pairs = zip(self.parameters, self.trainable.values(), strict=True)
        spans = [span for parameter, span in pairs if id(parameter) in own] or [slice(0, 0)]
        if all(one.stop == other.start for one, other in zip(spans, spans[1:], strict=False)):
            return slice(spans[0].start, spans[-1].stop)
        device = self.parameters[0].device
        return torch.cat([torch.arange(span.start, span.stop, device=device) for span in spans])

    @property
    def head_size(self) -> int:
        head = self.head
        return head.stop - head.start if isinstance(head, slice) else len(head)

    def weights(self) -> Tensor:
        return flatten(self.parameters).detach()

    def stats(self) -> Tensor:
        return self._flat(self.statistics)

    def counters(self) -> Tensor:
        return self._flat([getattr(*slot_of(self.module, name)) for name in self.layout.counters])

    def _flat(self, buffers: list[Tensor]) -> Tensor:
        like = self.parameters[0].detach()
        return flatten([like.new_zeros(0), *(buffer.detach().to(like) for buffer in buffers)])

    def fresh(self, seed: int) -> Tensor:
        """The weights of an independently initialised model."""
        return self.other(seed).weights()

    def other(self, seed: int) -> "Network":
        """An independently initialised model, on this one's device."""
        if self._rebuild is None:
            raise InputError("Only a registered model can be initialised again.")
        module = self._rebuild(torch_seed(stream(seed, "other model")))
        return Network(
            module.to(self.parameters[0].device), layout=self.layout, classes=self.classes
        )

    def unflatten(self, weights: Tensor) -> list[Tensor]:
        """Views of a (d,) vector, shaped like the tensors in `layers`."""
        return [weights[span].view(self.shapes[name]) for name, span in self.layers.items()]

    def _by_name(self, weights: Tensor, stats: Tensor) -> dict[str, Tensor]:
        layout = self.layout
        named = {name: weights[at].view(self.shapes[name]) for name, at in self.trainable.items()}
        for (name, span), buffer in zip(self.stat_layers.items(), self.statistics, strict=True):
            values = stats[span].view(layout.statistics[name])
            named[name] = values if buffer.is_floating_point() else values.round().to(buffer.dtype)
        return named

    @torch.no_grad()
    def load(self, weights: Tensor, stats: Tensor) -> None:
        targets = self.parameters + [buffer.detach_() for buffer in self.statistics]
        torch._foreach_copy_(targets, list(self._by_name(weights, stats).values()))

    @contextmanager
    def embeddings(self) -> Iterator[list[Tensor]]:
        """Yield a list, to which each forward pass inside the block appends its embeddings."""
        seen: list[Tensor] = []
        with self.module.get_submodule(self.require_embedding()).register_forward_pre_hook(
            lambda _, given, named: seen.append([*given, *named.values()][0]), with_kwargs=True
        ):
            yield seen

    def forward(
        self, x: Tensor, embed: bool = False, tensors: Mapping[str, Tensor] | None = None
    ) -> list[Tensor]:
        """Return the logits, followed by the embeddings if `embed` is set.

        `tensors` replace the module's parameters and buffers of the same names for this call.
        """
        if not self.layout.channels_last and x.dim() > 2:
            x = x.clone(memory_format=torch.contiguous_format)
        with ExitStack() as hooks:
            seen = hooks.enter_context(self.embeddings()) if embed else []
            if tensors is None:
                output = self.module(x)
            elif isinstance(self.module, torch.jit.ScriptModule):
                raise InputError("This method cannot run a scripted model. Give the nn.Module.")
            else:
                output = torch.func.functional_call(self.module, dict(tensors), (x,))
        return [
            logits_in(output, len(x), self.classes),
            *(e.reshape(len(x), -1) for e in seen[-1:]),
        ]

    def differentiable(self, weights: Tensor, stats: Tensor, x: Tensor) -> Tensor:
        """One model's logits in eval mode, with gradients to its parameters and to `x`."""
        with in_mode(self.module, training=False):
            return self.forward(x, tensors=self._by_name(weights, stats.clone()))[0]

    @cached_property
    def _stack(self) -> Stack:
        return Stack(self.module, self.layout, self.screening)

    def evaluate(
        self, rows: Tensor, stats: Tensor, x: Tensor, base: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Logits (k, B, K) and embeddings (k, B, E) of the k models `base + rows` on one batch.

        Runs in eval mode and true float32, and leaves the module as it is.
        """
        logits, embeddings = self._run(rows, stats, x, base, embed=True)
        return logits, embeddings

    def logits(self, rows: Tensor, stats: Tensor, x: Tensor, base: Tensor | None = None) -> Tensor:
        """Return only the logits of `evaluate`. The model does not need to have an embedding."""
        return self._run(rows, stats, x, base, embed=False)[0]

    @torch.no_grad()
    def _run(
        self, rows: Tensor, stats: Tensor, x: Tensor, base: Tensor | None, embed: bool
    ) -> list[Tensor]:
        chunk = 1
        if not self.pretrained and self.stackable:
            values = self.size + len(x) * self.activations
            chunk = max(1, _STACK_VALUES.get(rows.device.type, 0) // values)
        outputs: list[Sequence[Tensor]] = []
        with true_float32(), in_mode(self.module, training=False):
            if self.pretrained and self.pretrained.head_only:
                x = self.pretrained.features(x)
            for part, beside in zip(rows.split(chunk), stats.split(chunk), strict=True):
                weights, statistics = self._models(part if base is None else part + base, beside)
                if chunk > 1:
                    batches = x.expand(len(part), *x.shape)
                    outputs.append(self._stack(weights, statistics, batches, training=False))
                else:  # Copies, since a forward pass may write into its own tensors.
                    tensors = self._by_name(weights[0].clone(), statistics[0].clone())
                    outputs.append([output[None] for output in self.forward(x, embed, tensors)])
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]

    def _models(self, vectors: Tensor, stats: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (k, d) parameters and (k, s) statistics of k models given as vectors."""
        return vectors, stats


class WholeNetwork(Network):
    """A network whose vectors hold the whole state dict, for `update_vector: state_dict`.

    A vector holds the parameters, then the statistics, then BatchNorm's batch counters.
    """

    def __init__(self, plain: Network) -> None:
        layout = plain.layout
        super().__init__(
            plain.module, None, plain.input_shape, plain._rebuild, layout, plain.classes
        )
        self.screening = plain.screening
        counters = dict.fromkeys(layout.counters, torch.Size())
        self.shapes = layout.parameters | layout.statistics | counters
        self.layers = slices(self.shapes)
        self._parameters = slice(plain.size)
        self.stat_columns = slice(plain.size, plain.size + len(plain.stats()))
        self.size = self.stat_columns.stop + len(counters)

    def weights(self) -> Tensor:
        return torch.cat([super().weights(), self.stats(), self.counters()])

    def fresh(self, seed: int) -> Tensor:
        return WholeNetwork(self.other(seed)).weights()

    def load(self, weights: Tensor, stats: Tensor) -> None:
        parameters, statistics = self._models(weights[None], stats[None])
        super().load(parameters[0], statistics[0])

    def differentiable(self, weights: Tensor, stats: Tensor, x: Tensor) -> Tensor:
        parameters, statistics = self._models(weights[None], stats[None])
        return super().differentiable(parameters[0], statistics[0].detach(), x)

    def _models(self, vectors: Tensor, stats: Tensor) -> tuple[Tensor, Tensor]:
        """Use the statistics inside the vectors, unless the caller gives others, as XMAM does."""
        own = vectors[:, self.stat_columns]
        return vectors[:, self._parameters].contiguous(), stats if stats.shape[1] else own


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def slices(shapes: Mapping[str, torch.Size]) -> dict[str, slice]:
    ends = accumulate(shape.numel() for shape in shapes.values())
    return {
        name: slice(end - shape.numel(), end)
        for (name, shape), end in zip(shapes.items(), ends, strict=True)
    }


def sample_inputs(module: nn.Module, shape: Sequence[int], count: int = 2) -> Tensor:
    """Return a batch of random inputs for trying the model. Every call gives the same batch."""
    if isinstance(module, Classifier):
        return module.encoder.sample(count)
    x = torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))
    return x.to(next(module.parameters()).detach())


def copied(module: nn.Module) -> nn.Module:
    """Return a deep copy of a module.

    `copy.deepcopy` alone fails on a tensor that was computed from parameters, such as the weight
    that `weight_norm` stores.
    """
    held = (
        value
        for layer in module.modules()
        for value in (*vars(layer).values(), *layer._buffers.values())
    )
    computed = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    return copy.deepcopy(module, computed)
