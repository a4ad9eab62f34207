"""Works out the failure signals of robot episodes. `episode.advance` is the way in.

A *stream* is one of an episode's inputs, such as its actions, and a *signal* is a number for each step.
Everything here folds new steps into a small summary, in the order they came. So an episode gives the same
bits whether it arrives whole or a step at a time. The arrays are small, and stay in NumPy on the CPU.
"""
