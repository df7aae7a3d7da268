"""The options and the first steps that `posterior` and `compare` share."""

from pydantic import Field

from specmodel.bayes.chains import Chains
from specmodel.bayes.modes import Modes
from specmodel.bayes.target import TargetDensity
from specmodel.bayes.warmup import WarmUpWindow, warm_up
from specmodel.options import Options

DEFAULT_CHAIN_COUNT = 4


class ChainOptions(Options):
    draws: int | None = Field(
        default=None,
        ge=1,
        le=10**8,
        description="Draws in each chain, and more if the diagnostics need them. By default, as "
        "many as 'precision' needs.",
    )
    chains: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="Chains; by default four, or one for each minimum if more.",
    )
    precision: float = Field(
        default=0.01, gt=0, lt=1, description="Target relative Monte Carlo error."
    )
    max_draws: int = Field(
        default=100_000, ge=100, le=10**8, description="Maximum number of draws in each chain."
    )
    seed: int = Field(default=0, ge=0, description="Seed of the random numbers.")

    def warm_up_chains(
        self, target: TargetDensity, modes: Modes, *stream: int
    ) -> tuple[Chains, WarmUpWindow]:
        """Return warmed-up chains and their last window of draws.

        The chains run on a summary of the events if it agrees with the full `target`.
        """
        chain_count = self.chains or max(DEFAULT_CHAIN_COUNT, len(modes.points))
        if (summary_target := target.summarize_events()) and target.matches_likelihood(
            summary_target, modes.points[:, target.free]
        ):
            chains = Chains(summary_target, chain_count, [self.seed, *stream], self.workers)
            window = warm_up(chains, modes)
            if target.matches_likelihood(summary_target, window.values):
                return chains, window
        chains = Chains(target, chain_count, [self.seed, *stream], self.workers)
        return chains, warm_up(chains, modes)

    def get_draw_limits(self, chains: Chains) -> tuple[int, int]:
        """Return the minimum and maximum draws per chain. A cheap model gets a higher minimum."""
        default_draws = max(4000, 400_000 // chains.target.cost) // chains.count
        min_draws = max(self.draws or min(default_draws, self.max_draws), 100)
        return min_draws, max(min_draws, self.max_draws)
