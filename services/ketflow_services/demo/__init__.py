"""The demo: real data with a drift put into it, and its view in a terminal."""

INTRODUCTION = (
    "A variational quantum circuit, simulated exactly, learns to tell sky, grass, brick and four "
    "more classes in patches of real photographs (UCI Image Segmentation). Each event is "
    "predicted before its label is learned."
)
