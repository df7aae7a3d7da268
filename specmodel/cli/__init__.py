"""The command line. It presents results, and computes none."""
