"""The sidecar: a batch job from images to features, in files or on the classifier's topic."""
