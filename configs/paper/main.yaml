# Study: the paper's five main configs.
base: [paper/initial, paper/tuned, paper/imitation, paper/initial_no_fly, paper/tuned_no_fly]
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109]
