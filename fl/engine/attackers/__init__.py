"""The attackers' side of a round."""
