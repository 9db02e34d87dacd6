"""The classifier and its parts: encoding, variational model, replay."""
