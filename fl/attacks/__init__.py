"""The attacks, and the code that they share. The registry imports every file in this folder."""
