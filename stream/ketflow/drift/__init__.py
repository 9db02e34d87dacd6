"""SWAP-test distances and the Page-Hinkley monitor."""
