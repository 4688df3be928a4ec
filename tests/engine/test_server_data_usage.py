import pytest

import fl


@pytest.mark.parametrize(
    ("defense", "examples"),
    [
        ("median", 0),
        ("fedgram", 10),
        ("gauntlet", 100),
        ("compass+fedavg", 10),
        ("fltrust", 100),
        ("roni", 100),
        ("xmam", 0),
    ],
)
def test_a_result_says_how_many_of_the_servers_examples_were_used(tiny, defense, examples):
    cell = tiny | {"defense": defense, "attack": "camouflage", "attack.examples": 50}
    assert fl.run(**cell).metrics["server_examples"] == examples


USES = {
    "nothing": (lambda server: None, 0),
    "auxiliary": (lambda server: server.auxiliary[0], 10),
    "pool": (lambda server: server.pool[0][:3], 40),
    "sized_pool": (lambda server: server.pool[0][: server.pool_size(25)], 25),
    "training": (lambda server: server.train(15), 15),
    "too_much_training": (lambda server: server.train(99), 40),
}


@pytest.mark.parametrize("hook", ["broadcast", "call"])
@pytest.mark.parametrize("use", USES)
def test_a_plugins_use_of_the_servers_examples_is_counted(tiny, use, hook):
    read, examples = USES[use]

    @fl.register
    class Reader(fl.Defense):
        name = f"reads_{use}_in_{hook}"

        def broadcast(self, server):
            if hook == "broadcast":
                read(server)

        def __call__(self, updates, server):
            if hook == "call":
                read(server)
            return updates.mean()

    # The record reads the whole pool too, but it is no part of the defense.
    cell = tiny | {"defense": Reader.name, "server_pool": 40, "record": ["client_accuracy"]}
    assert fl.run(**cell).metrics["server_examples"] == examples
