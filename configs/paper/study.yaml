# Study: the whole paper.
include: [paper/main, paper/axes]
