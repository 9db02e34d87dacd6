"""Where things lie in a plan: one int32 array, since each argument of a kernel costs time.

A plan is a header, a record for each pass over the state, and the tables that the header points to.
Every index into memory is premultiplied by the number of lanes, and a float is held as its bits.
"""

# The header.
N_PASSES = 0
STATE_SIZE = 1
N_BINS = 2  # outcomes that the observables can tell apart
N_OUTPUTS = 3
N_SLOTS = 4
N_ANGLES = 5  # that the passes turn by
N_VARIABLE = 6  # of those, the first, which depend on the row
MEMBERS = 7  # state indices, grouped by bin
CONSTANTS = 8  # two for each angle: half of its offset, or the cosine and sine of half of it
OF_SLOTS = 9  # the transform between the angles and the slots
OF_OUTPUTS = 10  # the transform between the bins and the outputs
HEADER = 11

# A transform between cells and columns: a Walsh-Hadamard transform, of which few results are used.
N_BUTTERFLIES = 0  # each transforms 2, 4 or 8 cells: it is the first, the step and their number
N_TERMS = 1  # each is a column, a cell and a factor
BUTTERFLIES = 2  # and after them, the terms

# A pass's record. It visits groups of places, each place a pair of indices or two pairs.
KIND = 0
TURNS, GROWS, TURNS_TWICE = range(3)  # When it grows the state, the partners are still zero.
N_GROUPS = 1  # Each has the next angle. In a double pass, a second group's last turn is reversed.
N_PLACES = 2  # in a group
ANGLE = 3
PARTNER = 4  # exclusive or takes an index to its partner
SECOND_ANGLE = 5
SECOND_PARTNER = 6
FIRST_SIGN = 7  # of the first turn, at the second's partners
SECOND_SIGN = 8  # and the other way round
STEPS = 9  # the i-th place is the one before, exclusive or STEPS[trailing zeros of i]
RECORD = STEPS + 17
