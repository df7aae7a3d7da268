"""Run by ROOT's Python: prints RooFit's best time for an unbinned fit with errors, as JSON."""

import json
import sys
import time

import numpy as np
import ROOT

BACKGROUNDS = {
    "diphoton": "EXPR::f('exp(-(a1 * (mass / 100) + a2 * pow(mass / 100, 2)))', mass, a1, a2)",
    "exponential": "Exponential::f(mass, slope, 1)",
}

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
model, events, declared = sys.argv[1], np.load(sys.argv[2]), json.loads(sys.argv[3])
workspace = ROOT.RooWorkspace()
mass = workspace.factory("mass[110, 160]")
for name, entry in declared.items():
    parameter = ROOT.RooRealVar(name, name, entry["value"], -1e30, 1e30)
    parameter.setMin(entry["min"]) if "min" in entry else parameter.removeMin()
    parameter.setMax(entry["max"]) if "max" in entry else parameter.removeMax()
    parameter.setError(0.01 * abs(entry["value"]))
    workspace.Import(parameter)
workspace.factory(BACKGROUNDS[model])
pdf = workspace.factory("SUM::model(s * Gaussian::peak(mass, m_higgs, width), b * f)")
data = ROOT.RooDataSet.from_numpy({"mass": events}, [mass])
parameters = pdf.getParameters(data)
start_values, times = parameters.snapshot(), []
for _ in range(3):
    parameters.assign(start_values)
    start_time = time.process_time()
    pdf.fitTo(data, PrintLevel=-1, Offset=True)
    times.append(time.process_time() - start_time)
print(json.dumps({"seconds": min(times), "s": workspace["s"].getVal()}))
