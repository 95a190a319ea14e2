"""Many PLS fits that share X: the problems, their solvers, and the choice among them."""
