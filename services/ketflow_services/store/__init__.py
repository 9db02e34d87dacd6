"""The embedded store that holds whatever waits for a label."""
