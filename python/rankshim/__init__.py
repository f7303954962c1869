"""The pytest plugin of rankshim. `rankshim.runner.Runner` is the type of its fixture."""
