"""What is written to files: the container, its records and their migrations."""
