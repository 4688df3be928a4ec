"""Ids follow the frozen baseline, so a default can change without matching the wrong results."""

import hashlib
import json

import pytest

from fl.settings import registry
from fl.settings.baseline import BASELINE
from fl.settings.schema import Settings, affecting
from fl.settings.server import Privacy, ServerOptimizer
from fl.store.identity import Cell


def schemas():
    yield from {"settings": Settings, "server_optimizer": ServerOptimizer, "dp": Privacy}.items()
    for role in ("attack", "defense"):
        yield from ((f"{role}:{e.name}", e.value) for e in registry.entries(role) if not e.plugin)


def test_every_default_has_a_baseline():
    for key, schema in schemas():
        optional = {name for name, field in schema.model_fields.items() if not field.is_required()}
        lacking = (
            optional
            - set(affecting("runtime") if schema is Settings else ())
            - BASELINE.get(key, {}).keys()
        )
        assert not lacking, f"Add them to {key} in baseline.json, with the old behaviour's values."


def test_the_baseline_is_frozen():
    """A new setting or parameter changes this digest. A changed value must never do so."""
    text = json.dumps(BASELINE, sort_keys=True)
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == "b972de2b38bc"


@pytest.mark.parametrize(
    ("given", "key", "old", "new"),
    [
        ({}, "lr", 0.1, 0.05),
        ({"attack": "lie"}, "attack.z", 0.7, 1.5),
        ({"defense": "buckets+median"}, "size", 2, 3),
        ({"server_optimizer": "adam"}, "server_optimizer.tau", 1e-3, 0.1),
    ],
)
def test_a_changed_default_gives_the_id_of_its_value(given, key, old, new):
    def id_with(value):
        if key == "size":
            return Cell.of({"defense": [{"name": "buckets", "size": value}, "median"]}).id
        return Cell.of(given | {key: value}).id

    owners = {"lr": "settings", "attack.z": "attack:lie", "size": "defense:buckets"}
    schema = dict(schemas())[owners.get(key, "server_optimizer")]
    field, ids = schema.model_fields[key.split(".")[-1]], (id_with(old), id_with(new))
    assert Cell.of(given).id == ids[0]
    try:
        field.default = new
        schema.model_rebuild(force=True)
        assert (id_with(old), Cell.of(given).id) == ids
    finally:
        field.default = old
        schema.model_rebuild(force=True)
