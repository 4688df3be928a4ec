import fl


@fl.register
class Strikes(fl.Defense):
    """Leave out, for good, a client that has sent the longest update too often."""

    name = "strikes"
    needs = ("identities",)
    allowed: int = 2
    """How often a client may be the longest."""

    def __call__(self, updates, server):
        strikes = server.memory.setdefault("strikes", {})
        clients = updates.clients.tolist()
        longest = clients[updates.rows.norm(dim=1).argmax()]
        strikes[longest] = strikes.get(longest, 0) + 1
        trust = [strikes.get(client, 0) <= self.allowed for client in clients]
        return updates.weighted(updates.rows.new_tensor(trust)).mean()
