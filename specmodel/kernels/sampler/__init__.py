"""The posterior density and the No-U-Turn sampler."""
