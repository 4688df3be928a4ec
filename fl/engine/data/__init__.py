"""The examples of a simulation: who holds them, and how they reach the device."""
