"""Writes cabinetry's yields, goodness of fit and impacts, which the tests compare with ours.

    python make_reference.py PUBLISHED_FOLDER

cabinetry ranks all parameters or none, which takes many minutes. So the four fits that its ranking
makes for a parameter are made here for a few.
"""

import json
import sys
from pathlib import Path

import cabinetry
import numpy as np
import pyhf
from cabinetry import model_utils

FIT_OPTIONS = {"tolerance": 1e-3, "strategy": 1}


def get_fit_options(model, values):
    """Keywords of a fit with these parameters fixed."""
    start, fixed = model.config.suggested_init(), model.config.suggested_fixed()
    for name, value in values.items():
        index = model.config.par_names.index(name)
        start[index], fixed[index] = value, True
    return {"init_pars": start, "fix_pars": fixed, **FIT_OPTIONS}


def round_values(numbers):
    return [float(f"{number:.5g}") for number in np.ravel(numbers)]


def compute_yields(model, fit):
    results = model_utils.prediction(model, fit_results=fit)
    return {
        channel: {
            "total": round_values(np.sum(results.model_yields[i], axis=0)),
            "errors": round_values(results.total_stdev_model_bins[i][-1]),
            "sample_errors": round_values(results.total_stdev_model_channels[i]),
        }
        for i, channel in enumerate(model.config.channels)
    }


def compute_impacts(model, data):
    """The shifts of the POI: pre-fit up and down, then post-fit up and down."""
    best, poi = cabinetry.fit.fit(model, data, **FIT_OPTIONS), model.config.poi_index
    widths, results = model_utils.prefit_uncertainties(model), {}
    for index in np.argsort(-np.abs(best.corr_mat[poi]))[1:5]:
        value, name = best.bestfit[index], best.labels[index]
        steps = [
            sign * step for step in (widths[index], best.uncertainty[index]) for sign in (1, -1)
        ]
        fits = [
            cabinetry.fit.fit(model, data, **get_fit_options(model, {name: value + s}))
            for s in steps
        ]
        results[name] = round_values([fit.bestfit[poi] - best.bestfit[poi] for fit in fits])
    return results


def compute_reference(path, at_bound):
    """A POI that fits to its bound is held there for yields, and ranked on Asimov data."""
    model, data = model_utils.model_and_data(json.loads(path.read_text()))
    fix = {model.config.poi_name: 0.0} if at_bound else {}
    fit = cabinetry.fit.fit(model, data, goodness_of_fit=not fix, **get_fit_options(model, fix))
    free = cabinetry.fit.fit(model, data, goodness_of_fit=True, **FIT_OPTIONS) if fix else fit
    return {
        "fix": fix,
        "samples": model.config.samples,
        "p_value": free.goodness_of_fit,
        "prefit": compute_yields(model, None),
        "postfit": compute_yields(model, fit),
        "impacts": compute_impacts(model, model_utils.asimov_data(model) if fix else data),
    }


if __name__ == "__main__":
    pyhf.set_backend("jax")
    files = {"sbottom/sbottom_1300_205_60.json": True, "1lbb/1lbb_700_250.json": False}
    results = {
        name: compute_reference(Path(sys.argv[1], name), bound) for name, bound in files.items()
    }
    Path(__file__).with_name("reference.json").write_text(json.dumps(results) + "\n")
