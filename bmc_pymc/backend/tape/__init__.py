"""Running a graph at the speed of machine code, with nothing to compile.

A small graph is traced into a tape, which is a list of steps on flat arrays. One loop that Numba has compiled
plays every tape, for many points at once, so that the processor's vector instructions serve scalar steps too.
"""
