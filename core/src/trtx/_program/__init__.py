"""Settings, the program that is compiled for them, and the devices that run it."""
