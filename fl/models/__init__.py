"""Networks, and the local training of many clients' copies of a network."""
