"""The interfaces that users already have: TaskScheduler, Avalanche and HDF5."""
