"""Where things lie in a plan: one int32 array, since each argument of a kernel costs time.

A plan is a header, a record for each rotation, and three tables that the header points to.
"""

# The header.
N_ROTATIONS = 0
STATE_SIZE = 1
N_BINS = 2  # outcomes that the observables can tell apart
N_BUTTERFLIES = 3
N_OUTPUTS = 4
N_SLOTS = 5
MEMBERS = 6  # state indices, grouped by bin
BUTTERFLIES = 7  # pairs of bins, each to be replaced by its sum and difference
OUTPUTS = 8  # for each output, its bin and its sign
HEADER = 9

# A rotation's record. Every index is premultiplied by the number of lanes.
SLOT = 0  # -1 for a constant angle
COSINE = 1  # of half a constant angle, as float32 bits
SINE = 2
GROWS = 3  # whether the partners are new to the state, and so still zero
N_PAIRS = 4
PARTNER = 5  # exclusive or takes an index to its partner
FIRST = 6  # the first pair's leading index
STEPS = 7  # the i-th pair's is the one before, exclusive or STEPS[trailing zeros of i]
RECORD = STEPS + 17
