"""The attackers' side of a round: what they see, try and send."""
