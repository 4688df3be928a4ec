"""A defense to edit. config/studies/starter.yaml compares it with two others."""

import fl


@fl.register
class Starter(fl.Defense):
    """Average the updates that lie nearest to the coordinate-wise median."""

    name = "starter"
    keep: float = 0.6
    """The share of the updates to keep."""

    def __call__(self, updates, server):
        # updates.rows has one row for each client, and one column for each parameter.
        distances = (updates.rows - updates.rows.median(0).values).norm(dim=1)
        # `fl inspect` and the report show what you record, beside the scores.
        server.record("norm", updates.rows.norm(dim=1))
        return updates.keep_lowest(distances, max(1, round(self.keep * len(updates)))).mean()
