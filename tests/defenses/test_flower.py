import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from fl.errors import InputError

OFFLINE = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
os.environ.update(OFFLINE)  # Flower reads these when it is imported.
pytest.importorskip("flwr")

from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict  # noqa: E402
from flwr.serverapp.strategy import FedAvg  # noqa: E402
from flwr.supercore.task_identity import TaskIdentity  # noqa: E402

from fl.flower import Defended  # noqa: E402


class LocalGrid:
    """Nodes that are functions from a state dict to a reply's content, or to None."""

    def __init__(self, nodes):
        self.nodes = {2**64 - 1 - position: node for position, node in enumerate(nodes)}

    def get_node_ids(self):
        return list(self.nodes)

    def send_and_receive(self, messages, timeout):
        replies = []
        for message in messages:
            state = message.content["arrays"].to_torch_state_dict()
            content = self.nodes[message.metadata.dst_node_id](state)
            if content is not None:
                replies.append(Message(content, reply_to=message))
        return replies


def sends(change, size=10, **metrics):
    return lambda state: RecordDict(
        {
            "arrays": ArrayRecord({name: change(value) for name, value in state.items()}),
            "metrics": MetricRecord({"num-examples": size, **metrics}),
        }
    )


def sends_bytes(data):
    arrays = ArrayRecord({"weight": Array("float32", (1, 1), "numpy.ndarray", data)})
    return lambda _: RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 10})})


def header_of(shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


@pytest.fixture
def in_a_task(monkeypatch):
    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


@pytest.fixture
def moved(in_a_task):
    """Run Flower's own loop; give the strategy, and how far the model moved."""

    def run(defense, nodes, rounds=1):
        model = torch.nn.Linear(1, 1, bias=False)
        strategy = Defended(defense, model, min_train_nodes=len(nodes), fraction_evaluate=0)
        result = strategy.start(LocalGrid(nodes), ArrayRecord(model.state_dict()), rounds)
        return strategy, (result.arrays.to_torch_state_dict()["weight"] - model.weight).item()

    return run


def test_a_stateful_defense_remembers_across_rounds(moved):
    # From the centre 0 the clipped differences are 1, 1, -1; from 1/3 they are 2/3, 2/3, -1.
    nodes = [sends(lambda v: v + 1), sends(lambda v: v + 1), sends(lambda v: v - 1e6)]
    strategy, distance = moved({"name": "centered_clipping", "tau": 1}, nodes, rounds=2)
    assert distance == pytest.approx(1 / 3 + 4 / 9, abs=1e-5)
    assert strategy.state["round"] == 2


@pytest.mark.parametrize(
    "bad",
    [
        sends(lambda v: v * torch.nan),
        sends(lambda v: v.repeat(2, 1)),
        sends(lambda v: v, size=-1),
        sends(lambda v: v, size=1e-300),
        lambda state: sends(lambda v: v)({}),
        lambda _: RecordDict(),
        lambda _: Error(0, "crashed"),
        lambda _: None,
        sends_bytes(b"PK\x03\x04 is how a zip file begins"),
        sends_bytes(b"\x93NUMPY\x01\x00\x08\x00{'a': (\n"),
        sends_bytes(header_of((2**55,))),
        sends_bytes(header_of((2**70,))),
    ],
)
def test_an_unusable_reply_is_rejected_and_the_run_goes_on(moved, bad):
    strategy, distance = moved("krum", [bad, *[sends(lambda v: v + 1)] * 4])
    assert distance == pytest.approx(1)
    assert 2**64 - 1 in strategy.rejected[1]
    assert len(strategy.rejected[1]) == 4


def test_clients_that_disagree_on_their_metrics_do_not_stop_the_run(moved):
    nodes = [sends(lambda v: v + 1, loss=1.0), sends(lambda v: v + 3, other=[1.0])]
    assert moved("fedavg", nodes)[1] == pytest.approx(2)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("part", ["adapters", "trainable", "whole"])
def test_clients_may_exchange_what_they_would_under_fedavg(in_a_task, part, listed):
    peft = pytest.importorskip("peft", reason="needs the extra hf")
    layers = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    config = peft.LoraConfig(r=2, target_modules=["0"], modules_to_save=["2"])
    model = layers if part == "whole" else peft.get_peft_model(layers, config)
    sent = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad}
    sent = peft.get_peft_model_state_dict(model) if part == "adapters" else sent
    arrays = ArrayRecord([tensor.numpy() for tensor in sent.values()] if listed else sent)
    options = {"min_train_nodes": 3, "fraction_evaluate": 0}
    honest = [sends(lambda v: 2 * v + 1)] * 3
    want = FedAvg(**options).start(LocalGrid(honest), arrays, 2)
    attacked = LocalGrid([*honest, sends(lambda v: v - 100), lambda _: None])
    got = Defended("median", model, **options).start(attacked, arrays, 2)
    torch.testing.assert_close(got.arrays.to_torch_state_dict(), want.arrays.to_torch_state_dict())


def test_a_layer_that_clients_keep_to_themselves_is_no_part_of_an_update(in_a_task):
    model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.BatchNorm1d(1))
    sent = model[0].state_dict(prefix="0.")
    strategy = Defended("fedavg", model, fraction_evaluate=0)
    grid = LocalGrid([sends(lambda v: v + 1), sends(lambda v: v + 3)])
    got = strategy.start(grid, ArrayRecord(sent), 1).arrays.to_torch_state_dict()
    torch.testing.assert_close(dict(got), {name: value + 2 for name, value in sent.items()})
    with pytest.raises(InputError, match="no tensor 'weight' of shape"):
        strategy.start(grid, ArrayRecord(model[0].state_dict()), 1)


def test_what_a_flower_server_cannot_do_is_refused_at_once():
    with pytest.raises(InputError, match="before the clients train"):
        Defended("indicator", torch.nn.Linear(2, 2))
    with pytest.raises(InputError, match="every client in every round. Set fraction_train=1"):
        Defended("fldetector", torch.nn.Linear(2, 2), fraction_train=0.5)


def test_too_few_nodes_are_refused_at_once():
    with pytest.raises(InputError, match="min_train_nodes"):
        Defended({"name": "krum", "f": 1}, torch.nn.Linear(1, 1), min_train_nodes=4)


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


@contextmanager
def started(command, env, log):
    process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(condition, log):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.2)


def test_a_poisoned_client_in_a_real_deployment_on_loopback(tmp_path):
    port, *node_ports = free_ports(4)
    address, app, out, log = (
        f"127.0.0.1:{port}",
        tmp_path / "app",
        tmp_path / "seen.json",
        tmp_path / "log.txt",
    )
    app.mkdir()
    shutil.copy(Path(__file__).with_name("flower_app.py"), app)
    (app / "pyproject.toml").write_text(
        '[project]\nname = "poisoned"\nversion = "1.0.0"\n'
        '[tool.flwr.app]\npublisher = "test"\n'
        '[tool.flwr.app.components]\nserverapp = "flower_app:server"\n'
        'clientapp = "flower_app:client"\n'
        f"[tool.flwr.app.config]\nout = {json.dumps(str(out))}\n"
    )
    (tmp_path / "config.toml").write_text(
        f'[superlink]\ndefault = "test"\n[superlink.test]\naddress = "{address}"\ninsecure = true\n'
    )
    env = os.environ | {
        "FLWR_HOME": str(tmp_path),
        "FLWR_SUPERGRID_API_URL": f"http://{address}",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "no_proxy": "127.0.0.1",
    }
    local = ["--insecure", "--host", "127.0.0.1", "--port"]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with ExitStack() as stack:
        file = stack.enter_context(log.open("w"))
        link = ["flower-superlink", *local, str(port), "--disable-runtime-dependency-installation"]
        stack.enter_context(started(link, env, file))
        wait_for(listening, log)
        for node_port, step in zip(node_ports, (1.0, 1.0, -1000.0), strict=True):
            node = ["flower-supernode", *local, str(node_port), "--superlink", address]
            stack.enter_context(started([*node, "--node-config", f"step={step}"], env, file))
        subprocess.run(["flwr", "run", str(app), "test"], env=env, check=True, timeout=300)
        wait_for(out.exists, log)
    seen = json.loads(out.read_text())
    assert seen["moved"] == pytest.approx(1)
    assert seen["metrics"] == {"step": 1, "rejected": 2}
