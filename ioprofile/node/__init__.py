"""Node profiles: microbenchmarks, factors, and the agent that keeps them fresh."""
