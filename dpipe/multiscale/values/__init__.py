"""Value functions of a Markov decision process, from sampled transitions."""
