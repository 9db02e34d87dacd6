"""The limits benchmark, with its inputs in a module for each kind."""
