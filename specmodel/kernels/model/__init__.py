"""Evaluation of a binned model: its value, gradient and Hessian."""
