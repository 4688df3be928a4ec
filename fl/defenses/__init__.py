"""The defenses, their stages, and the code that they share. The registry imports every file."""
