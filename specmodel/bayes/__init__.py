"""Priors, Markov chains and evidence estimates for Bayesian analyses."""
