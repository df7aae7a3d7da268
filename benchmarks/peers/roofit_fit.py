"""Run by ROOT's Python: prints RooFit's best times for a HistFactory workspace, as JSON."""

import json
import sys
import time

import ROOT

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
file = ROOT.TFile(sys.argv[1])
workspace = file["combined"]
config = workspace["ModelConfig"]
fit_times, times_with_errors = [], []
for backend in ("cpu", "codegen"):
    nll = config.GetPdf().createNLL(
        workspace["obsData"], GlobalObservables=config.GetGlobalObservables(), EvalBackend=backend
    )
    parameters = config.GetPdf().getParameters(workspace["obsData"])
    start_values = parameters.snapshot()
    for _ in range(3):
        parameters.assign(start_values)
        minimizer = ROOT.RooMinimizer(nll)
        minimizer.setPrintLevel(-1)
        minimizer.setStrategy(0)
        start_time = time.process_time()
        minimizer.minimize("Minuit2")
        fit_times.append(time.process_time() - start_time)
        minimizer.hesse()
        times_with_errors.append(time.process_time() - start_time)
    parameters.assign(start_values)
print(json.dumps({"fit": min(fit_times), "fit with errors": min(times_with_errors)}))
